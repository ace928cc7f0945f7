#include "kernels/cpu/matmul_serial.hpp"

#include <dnnl.h>

#include <algorithm>
#include <span>

#include "core/error.hpp"
#include "kernels/cpu/blocked_matmul.hpp"
#include "kernels/cpu/direct_matmul.hpp"
#include "kernels/cpu/serial_dnnl.hpp"
#include "kernels/cpu/staging.hpp"

namespace troupe::cpu {
namespace {

constexpr int64_t chunk_depth = 256;

// A single row may have any stride, but oneDNN checks it all the same.
int64_t leading_size(const View& view) { return std::max(view.stride, view.cols); }

void sgemm(const kernel::Matmul& call) {
  const auto& [a, transpose_a, b, transpose_b, c, bias, accumulate, scale, batch] = call;
  const int64_t depth = call.depth();
  keep_dnnl_serial();
  const dnnl_status_t status = dnnl_sgemm(
      transpose_a ? 'T' : 'N', transpose_b ? 'T' : 'N', c.rows, c.cols, depth, 1, a.as<float>(),
      leading_size(a), b.as<float>(), leading_size(b), accumulate ? 1 : 0, c.as<float>(), leading_size(c));
  if (status == dnnl_out_of_memory)
    throw RunError("out of memory in a {} x {} x {} matmul", c.rows, c.cols, depth);
  TROUPE_ASSERT(status == dnnl_success);
}

// How a task hands one operand to oneDNN.
//
// At these sizes oneDNN reads the operands where they lie, and a transpose or a long stride can halve its
// rate. Such an operand is first copied, a chunk at a time, if the tile reuses it enough to repay that. A
// half type is always copied, since sgemm takes none.
class Operand {
 public:
  Operand(const View& view, bool transposed, int64_t reuse, bool is_slow_to_read)
      : view_(view),
        transposed_(transposed),
        turned_(transposed && reuse >= least_reuse),
        staged_(turned_ || view.dtype != DType::f32 || (reuse >= least_reuse && is_slow_to_read)) {}

  bool staged() const { return staged_; }
  bool still_transposed() const { return transposed_ && !turned_; }

  // Both take a box of the matrix as it is after the transpose.
  int64_t scratch_floats(int64_t rows, int64_t cols) const {
    if (!staged_) return 0;
    return still_transposed() ? cols * staged_stride(rows) : rows * staged_stride(cols);
  }
  View part(Range rows, Range cols, float* scratch) const {
    const View box = box_of(view_, {rows, cols}, transposed_);
    return staged_ ? stage(box, turned_, scratch) : box;
  }

 private:
  static constexpr int64_t least_reuse = 96;

  View view_;
  bool transposed_;
  bool turned_;  // The copy undoes the transpose.
  bool staged_;
};

// oneDNN walks down b's columns, and at a multiple of a kibibyte those fall into few of the cache's sets.
bool crowds_cache(const View& b) { return b.stride > 1024 || b.stride % 256 == 0; }

struct Operands {
  explicit Operands(const kernel::Matmul& call)
      : a(call.a, call.transpose_a, call.c.cols, call.a.stride > 4096),
        b(call.b, call.transpose_b, call.c.rows, crowds_cache(call.b)),
        a_floats(a.scratch_floats(call.c.rows, std::min(call.depth(), chunk_depth))),
        b_floats(b.scratch_floats(std::min(call.depth(), chunk_depth), call.c.cols)) {}

  Operand a;
  Operand b;
  int64_t a_floats;
  int64_t b_floats;
};

// The staged functions take a call with some depth, an f32 c and no bias.
int64_t staged_scratch_floats(const kernel::Matmul& call) {
  const Operands operands(call);
  return operands.a_floats + operands.b_floats;
}

// One thread's matmul by oneDNN's sgemm, with the operands copied where that helps.
void multiply_staged(const kernel::Matmul& call, float* scratch) {
  const auto [a, b, a_floats, b_floats] = Operands(call);
  const int64_t depth = call.depth();
  const Partition chunks{depth, a.staged() || b.staged() ? ceil_div(depth, chunk_depth) : 1, 16};
  for (int64_t index = 0; index < chunks.parts; ++index) {
    sgemm({.a = a.part({0, call.c.rows}, chunks[index], scratch),
           .transpose_a = a.still_transposed(),
           .b = b.part(chunks[index], {0, call.c.cols}, scratch + a_floats),
           .transpose_b = b.still_transposed(),
           .c = call.c,
           .accumulate = call.accumulate || index > 0});
  }
}

bool is_direct(const kernel::Matmul& part) {
  const bool is_thin = std::min({part.a.rows, part.a.cols, part.b.rows, part.b.cols}) < 2;
  return part.a.dtype == DType::bf16 && !is_thin && multiplies_bf16();
}

void scale_sums(const kernel::Matmul& part) {
  for (int64_t row = 0; part.scale != 1 && row < part.c.rows; ++row)
    for (float& sum : std::span(part.c.row<float>(row), part.c.cols)) sum *= part.scale;
}

bool takes_dots(const PackedProduct& part) { return part.transpose_b && part.c.rows <= most_dot_rows; }

Partition chunks_of(const PackedProduct& part) {
  return {part.depth(), ceil_div(part.depth(), chunk_depth), packed_grain};
}

// The plain matmul of a chunk of the depth, whose b is yet to be decoded into `memory`.
kernel::Matmul plain_chunk(const PackedProduct& part, Range depth, float* memory) {
  const int64_t rows = part.transpose_b ? part.c.cols : depth.size();
  const int64_t cols = part.transpose_b ? depth.size() : part.c.cols;
  return {.a = part.a.col_range(depth),
          .b = {memory, part.a.dtype, rows, cols, staged_stride(cols)},
          .transpose_b = part.transpose_b,
          .c = part.c,
          .accumulate = part.accumulate || depth.begin > 0};
}

}  // namespace

int64_t serial_scratch_floats(const kernel::Matmul& part) {
  if (is_direct(part)) return 0;
  return suits_blocks(part.c.rows, part.c.cols) ? blocked_scratch_floats(part) : staged_scratch_floats(part);
}

void multiply_serially(const kernel::Matmul& part, float* scratch) {
  if (is_direct(part)) {
    multiply_directly(part);
  } else if (suits_blocks(part.c.rows, part.c.cols)) {
    multiply_blocked(part, scratch);
  } else {
    multiply_staged(part, scratch);
  }
  scale_sums(part);
}

// The first chunk is the largest.
int64_t serial_scratch_floats(const PackedProduct& part) {
  if (takes_dots(part)) return 0;
  const kernel::Matmul chunk = plain_chunk(part, chunks_of(part)[0], nullptr);
  return chunk.b.rows * chunk.b.stride + serial_scratch_floats(chunk);
}

void multiply_serially(const PackedProduct& part, float* scratch) {
  if (takes_dots(part)) {
    dot_with_rows(part.a, part.packed, part.c, part.accumulate);
    return scale_sums(part);
  }
  const Partition chunks = chunks_of(part);
  for (int64_t index = 0; index < chunks.parts; ++index) {
    const kernel::Matmul chunk = plain_chunk(part, chunks[index], scratch);
    decode(box_of(part.packed, {chunks[index], {0, part.c.cols}}, part.transpose_b), chunk.b);
    multiply_serially(chunk, scratch + chunk.b.rows * chunk.b.stride);
  }
  scale_sums(part);
}

}  // namespace troupe::cpu
