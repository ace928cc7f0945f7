// Frozen weights in 4 or 8 bits. A packed matrix is [outputs, row_bytes()] u8, and each row holds all that
// decodes it. So rows can be cut, joined and gathered as plain bytes.
//
// The blocks that share a scale are those of the whole tensor, and may cross its rows or a tensor rank's
// columns. A packed row is therefore cut into groups that each lie within one block, and each group has a
// copy of that scale.
#pragma once

#include <cstdint>

#include "core/view.hpp"

namespace troupe::kernel {

// nf4 and fp4 are bitsandbytes' code books, mxfp4 is E2M1, and int8 stands for code / 127. Of two 4-bit codes
// in a byte, the first has the high bits.
enum class Codes : uint8_t { none, nf4, fp4, mxfp4, int8 };

// A weight is its code's value times its group's scale, in f32. A row has its codes, and then its scales in
// one of three forms. Both parts are padded to 4 bytes.
//   plain   an f32 for each group
//   mxfp4   a byte e for each group, which stands for 2^(e - 127)
//   nested  an f32 offset, an i32 phase below nested_span, spans() f32 scales, and a byte c for each group.
//           Group g has the scale dynamic[c] · scales[(phase + g · group) / nested_span] + offset, with the
//           product rounded first
struct PackedFormat {
  static constexpr int64_t block = 64;                 // The weights of nf4 or fp4 that share a scale.
  static constexpr int64_t nested_span = 256 * block;  // Those whose scales share one, in the nested form.

  Codes codes = Codes::none;
  bool nested = false;
  int32_t cols = 0;   // The weights in a row.
  int32_t group = 0;  // It divides `cols`, and is a power of two up to 64, except that int8 has one group.

  constexpr bool present() const { return codes != Codes::none; }
  constexpr int64_t groups() const { return cols / group; }
  constexpr int64_t spans() const { return ceil_div(cols, nested_span) + 1; }
  constexpr int64_t code_bytes() const {
    return round_up(codes == Codes::int8 ? cols : ceil_div(cols, 2), 4);
  }
  constexpr int64_t row_bytes() const {
    if (nested) return code_bytes() + 8 + 4 * spans() + round_up(groups(), 4);
    return code_bytes() + (codes == Codes::mxfp4 ? round_up(groups(), 4) : 4 * groups());
  }

  bool operator==(const PackedFormat&) const = default;
};

// output = scale · input · W + bias, or output += input · W, where W is the packed matrix, transposed if so
// asked. Each weight is rounded to the input's type, as if it were stored in that. A back end decodes a tile
// or a bounded part of W at a time.
struct PackedMatmul {
  static constexpr const char* name = "packed matmul";
  View input;
  PackedFormat format;
  View weights;  // Its rows start on multiples of 4 bytes.
  bool transposed = false;
  View output;
  View bias;  // [1, n]; optional, and never with `accumulate`.
  bool accumulate = false;
  float scale = 1;  // It is 1 with a bias or `accumulate`.
};

}  // namespace troupe::kernel
