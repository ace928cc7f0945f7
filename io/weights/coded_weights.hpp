// A run of a quantised tensor's weights in memory. The tensor is flattened, each output's weights after the
// last's, and cut into blocks that share a scale.
#pragma once

#include <cstdint>
#include <vector>

#include "core/partition.hpp"

namespace troupe {

struct CodedWeights {
  static constexpr int64_t blocks_in_span = 256;

  Range held;  // It begins and ends with a block.
  int64_t block = 0;
  std::vector<float> book;     // What 4-bit codes stand for. Without one, a code is an int8, for code / 127.
  std::vector<uint8_t> codes;  // Of two in a byte, the first has the high bits.
  std::vector<float> scales;   // For each block.

  // Scales may be quantised too, to a byte each. A nested one is
  // scale_book[code] · its span's scale + scale_offset.
  std::vector<uint8_t> scale_codes;
  std::vector<float> scale_book;
  std::vector<float> span_scales;  // From the first block's span on.
  float scale_offset = 0;

  // Sets `held` and `block` so as to cover some of a tensor's `total` weights. Returns blocks().
  Range cover(Range weights, int64_t block_size, int64_t total);

  Range blocks() const { return {held.begin / block, ceil_div(held.end, block)}; }
  Range spans() const { return {blocks().begin / blocks_in_span, ceil_div(blocks().end, blocks_in_span)}; }

  // Sets `scales` from the nested ones.
  void decode_nested_scales();

  // Of some held weights.
  void decode(Range weights, float* values) const;
};

}  // namespace troupe
