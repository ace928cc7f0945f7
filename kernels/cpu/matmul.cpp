// Matmuls, cut into tiles by their shape alone. One thread multiplies each tile, since oneDNN's own
// threading would tie the bits to the thread count.
#include <dnnl.h>

#include <algorithm>
#include <vector>

#include "core/error.hpp"
#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/direct_matmul.hpp"
#include "kernels/cpu/serial_dnnl.hpp"
#include "kernels/cpu/staging.hpp"
#include "kernels/cpu/sums.hpp"
#include "kernels/cpu/tasks.hpp"
#include "kernels/dense.hpp"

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

constexpr int64_t grain = 16;

bool is_direct(const kernel::Matmul& part) {
  const bool is_thin = std::min({part.a.rows, part.a.cols, part.b.rows, part.b.cols}) < 2;
  return part.a.dtype == DType::bf16 && !is_thin && multiplies_bf16();
}

int64_t scratch_floats(const kernel::Matmul& part) {
  return is_direct(part) ? 0 : staged_scratch_floats(part);
}

void multiply(const kernel::Matmul& part, float* scratch) {
  is_direct(part) ? multiply_directly(part) : multiply_staged(part, scratch);
  for (int64_t row = 0; part.scale != 1 && row < part.c.rows; ++row)
    for (float& sum : std::span(part.c.row<float>(row), part.c.cols)) sum *= part.scale;
}

struct Tiling {
  Partition rows;
  Partition cols;
  Partition depth;

  int64_t tiles() const { return rows.parts * cols.parts; }
  int64_t tasks() const { return tiles() * depth.parts; }
};

// Every tile packs its operands anew, at a cost that falls with its sides, so tiles stay large and near
// square. Halving keeps them equal and their count even.
Tiling choose_tiling(int64_t m, int64_t n, int64_t k) {
  constexpr int64_t least_shared_work = 1 << 21;  // In multiply-adds.
  constexpr int64_t enough_tasks = 64;
  constexpr int64_t longest_side = 640;
  constexpr int64_t longest_depth = 2048;
  Tiling tiling{{m, 1, grain}, {n, 1, grain}, {k, 1, grain}};
  // With few rows the time goes into reading b, and with little depth into writing c.
  if (std::max(m, grain) * n * std::max(k, grain) < least_shared_work) return tiling;
  while (true) {
    Partition& longer = tiling.rows.largest() > tiling.cols.largest() ? tiling.rows : tiling.cols;
    if (longer.largest() > longest_side) {
      longer.parts *= 2;
    } else if (tiling.depth.largest() > longest_depth && tiling.tasks() < enough_tasks) {
      tiling.depth.parts *= 2;
    } else if (tiling.tasks() == 1) {
      (k > 2 * longer.largest() ? tiling.depth : longer).parts *= 2;
    } else {
      return tiling;
    }
  }
}

// The operands of a tile of c, over a slice of the depth.
kernel::Matmul part_of(const kernel::Matmul& call, Box tile, Range depth) {
  return {.a = box_of(call.a, {tile.rows, depth}, call.transpose_a),
          .transpose_a = call.transpose_a,
          .b = box_of(call.b, {depth, tile.cols}, call.transpose_b),
          .transpose_b = call.transpose_b,
          .c = box_of(call.c, tile),
          .scale = call.scale};
}

// The first slice of the depth. If c has a half type it is the only one, and is summed in scratch.
void start_tile(const kernel::Matmul& call, Box tile, Range depth) {
  kernel::Matmul part = part_of(call, tile, depth);
  const View c = part.c;
  const bool rounds = c.dtype != DType::f32;
  const int64_t stride = staged_stride(c.cols);
  const int64_t own_floats = rounds ? c.rows * stride : 0;
  float* scratch = thread_scratch(own_floats + scratch_floats(part));
  if (rounds) part.c = {scratch, DType::f32, c.rows, c.cols, stride};
  if (call.bias.present()) {
    // With no stride, every row is the bias.
    copy_matrix({call.bias.col_range(tile.cols).data, call.bias.dtype, c.rows, c.cols, 0}, part.c);
  } else if (call.accumulate) {
    if (rounds) copy_matrix(c, part.c);
  } else if (depth.empty()) {
    for (int64_t row = 0; row < c.rows; ++row) std::fill_n(part.c.row<float>(row), c.cols, 0.0F);
  }
  part.accumulate = call.accumulate || call.bias.present();
  if (!depth.empty()) multiply(part, scratch + own_floats);
  if (rounds) copy_matrix(part.c, c);
}

void multiply_tiles(ThreadPool& pool, const kernel::Matmul& call, const Tiling& tiling) {
  std::vector<Progress> progress(tiling.tasks());
  for_each_task(pool, tiling.tasks(), [&](int64_t task) {
    const Progress::Scope scope(progress[task]);
    const int64_t index = task % tiling.tiles();
    const Box tile{tiling.rows[index / tiling.cols.parts], tiling.cols[index % tiling.cols.parts]};
    const Range depth = tiling.depth[task / tiling.tiles()];
    if (task < tiling.tiles()) return start_tile(call, tile, depth);
    // Later slices of the depth are multiplied side by side, and added in order.
    kernel::Matmul part = part_of(call, tile, depth);
    const View c = part.c;
    const int64_t own_floats = round_up(c.size(), grain);
    float* scratch = thread_scratch(own_floats + scratch_floats(part));
    part.c = View::matrix(scratch, DType::f32, c.rows, c.cols);
    multiply(part, scratch + own_floats);
    progress[task - tiling.tiles()].await(Progress::end);
    add_matrix(part.c, c);
  });
}

void multiply_member(ThreadPool& pool, const kernel::Matmul& call) {
  const int64_t m = call.c.rows;
  const int64_t n = call.c.cols;
  const Tiling tiling = choose_tiling(m, n, call.depth());
  if (call.c.dtype == DType::f32 || tiling.depth.parts == 1) return multiply_tiles(pool, call, tiling);
  // Several tasks add to each element, which is rounded only after the last. The depth is cut only when c has
  // few tiles, which bounds this copy.
  kernel::Matmul wide = call;
  wide.c = View::matrix(body_scratch(m * n), DType::f32, m, n);
  if (call.accumulate) run(pool, kernel::Copy{call.c, wide.c});
  multiply_tiles(pool, wide, tiling);
  run(pool, kernel::Copy{wide.c, call.c});
}

}  // namespace

void run(ThreadPool& pool, const kernel::Matmul& call) {
  for (int64_t index = 0; index < call.batch.count; ++index) multiply_member(pool, call.member(index));
}

}  // namespace troupe::cpu
