// Matrix products: oneDNN on one thread per tile. Its own threading would tie the bits to the thread count.
#include <dnnl.h>
#include <omp.h>

#include <vector>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/staging.hpp"
#include "kernels/cpu/sums.hpp"
#include "kernels/cpu/tasks.hpp"

namespace troupe::cpu {
namespace {

constexpr int64_t grain = 16;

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

// A single row may have any stride, but oneDNN checks it all the same.
int64_t leading_size(const View& view) { return std::max(view.stride, view.cols); }

void sgemm(const View& a, bool transpose_a, const View& b, bool transpose_b, const View& c, bool accumulate) {
  const int64_t depth = transpose_a ? a.rows : a.cols;
  omp_set_num_threads(1);  // Holds for the calling thread only.
  const dnnl_status_t status = dnnl_sgemm(
      transpose_a ? 'T' : 'N', transpose_b ? 'T' : 'N', c.rows, c.cols, depth, 1, a.as<float>(),
      leading_size(a), b.as<float>(), leading_size(b), accumulate ? 1 : 0, c.as<float>(), leading_size(c));
  if (status == dnnl_out_of_memory)
    throw RunError("out of memory in a {} x {} x {} matrix product", c.rows, c.cols, depth);
  TROUPE_ASSERT(status == dnnl_success);
}

// How a task hands one operand to oneDNN.
//
// At these sizes oneDNN reads the operands where they lie, and a transpose or a long stride can halve its
// rate. Such an operand is first copied, a chunk at a time, if the tile reuses it enough to repay that. A
// half type is always copied, since oneDNN multiplies those on few processors.
class Operand {
 public:
  Operand(const View& view, bool transposed, int64_t reuse, int64_t long_stride)
      : view_(view),
        transposed_(transposed),
        turned_(transposed && reuse >= least_reuse),
        staged_(turned_ || view.dtype != DType::f32 || (reuse >= least_reuse && view.stride > long_stride)) {}

  bool staged() const { return staged_; }
  bool still_transposed() const { return transposed_ && !turned_; }

  // Both take a box of the matrix as it is after the transpose.
  int64_t scratch_floats(int64_t rows, int64_t cols) const {
    if (!staged_) return 0;
    return still_transposed() ? cols * staged_stride(rows) : rows * staged_stride(cols);
  }
  View part(Range rows, Range cols, float* scratch) const {
    const View box =
        transposed_ ? view_.row_range(cols).col_range(rows) : view_.row_range(rows).col_range(cols);
    return staged_ ? stage(box, turned_, scratch) : box;
  }

 private:
  static constexpr int64_t least_reuse = 96;

  View view_;
  bool transposed_;
  bool turned_;  // The copy undoes the transpose.
  bool staged_;
};

// One task: a tile of c over a slice of the depth.
class TileTask {
 public:
  TileTask(const kernel::Matmul& call, Box tile, Range depth)
      : tile_(tile),
        depth_(depth),
        a_(call.a, call.transpose_a, tile.cols.size(), long_a_stride),
        b_(call.b, call.transpose_b, tile.rows.size(), long_b_stride) {}

  int64_t scratch_floats() const { return a_floats() + b_floats(); }

  // `c` is f32.
  void multiply(const View& c, bool accumulate, float* scratch) const {
    const Partition chunks{depth_.size(),
                           a_.staged() || b_.staged() ? ceil_div(depth_.size(), chunk_depth) : 1, grain};
    for (int64_t index = 0; index < chunks.parts; ++index) {
      const Range chunk = chunks[index].shifted(depth_.begin);
      const View a = a_.part(tile_.rows, chunk, scratch);
      const View b = b_.part(chunk, tile_.cols, scratch + a_floats());
      sgemm(a, a_.still_transposed(), b, b_.still_transposed(), c, accumulate || index > 0);
    }
  }

 private:
  static constexpr int64_t long_a_stride = 4096;
  static constexpr int64_t long_b_stride = 1024;
  static constexpr int64_t chunk_depth = 256;

  int64_t deepest_chunk() const { return std::min(depth_.size(), chunk_depth); }
  int64_t a_floats() const { return a_.scratch_floats(tile_.rows.size(), deepest_chunk()); }
  int64_t b_floats() const { return b_.scratch_floats(deepest_chunk(), tile_.cols.size()); }

  Box tile_;
  Range depth_;
  Operand a_;
  Operand b_;
};

// The first slice of the depth. If c has a half type it is the only one, and is summed in scratch.
void start_tile(const kernel::Matmul& call, Box tile, Range depth, const View& c) {
  const TileTask product(call, tile, depth);
  const bool rounds = c.dtype != DType::f32;
  const int64_t stride = staged_stride(c.cols);
  float* scratch = thread_scratch(product.scratch_floats() + (rounds ? c.rows * stride : 0));
  const View sums = rounds ? View{scratch + product.scratch_floats(), DType::f32, c.rows, c.cols, stride} : c;
  if (call.bias.present()) {
    // With no stride, every row is the bias.
    copy_matrix({call.bias.col_range(tile.cols).data, call.bias.dtype, c.rows, c.cols, 0}, sums);
  } else if (call.accumulate) {
    if (rounds) copy_matrix(c, sums);
  } else if (depth.empty()) {
    for (int64_t row = 0; row < c.rows; ++row) std::fill_n(sums.row<float>(row), c.cols, 0.0F);
  }
  if (!depth.empty()) product.multiply(sums, call.accumulate || call.bias.present(), scratch);
  if (rounds) copy_matrix(sums, c);
}

void multiply_tiles(ThreadPool& pool, const kernel::Matmul& call, const Tiling& tiling) {
  std::vector<Progress> progress(tiling.tasks());
  for_each_task(pool, tiling.tasks(), [&](int64_t task) {
    const Progress::Scope scope(progress[task]);
    const int64_t index = task % tiling.tiles();
    const Box tile{tiling.rows[index / tiling.cols.parts], tiling.cols[index % tiling.cols.parts]};
    const Range depth = tiling.depth[task / tiling.tiles()];
    const View c = call.c.row_range(tile.rows).col_range(tile.cols);
    if (task < tiling.tiles()) return start_tile(call, tile, depth, c);
    // Later slices of the depth are multiplied side by side, and added in order.
    const TileTask product(call, tile, depth);
    float* scratch = thread_scratch(product.scratch_floats() + c.size());
    const View slice = View::matrix(scratch + product.scratch_floats(), DType::f32, c.rows, c.cols);
    product.multiply(slice, false, scratch);
    progress[task - tiling.tiles()].await(Progress::end);
    add_matrix(slice, c);
  });
}

}  // namespace

void run(ThreadPool& pool, const kernel::Matmul& call) {
  if (call.c.size() == 0) return;
  const int64_t m = call.c.rows;
  const int64_t n = call.c.cols;
  const int64_t k = call.transpose_a ? call.a.rows : call.a.cols;
  const DType dtype = call.a.dtype;
  TROUPE_ASSERT(call.transpose_a ? is_matrix(call.a, k, m, dtype) : is_matrix(call.a, m, k, dtype));
  TROUPE_ASSERT(call.transpose_b ? is_matrix(call.b, n, k, dtype) : is_matrix(call.b, k, n, dtype));
  TROUPE_ASSERT(call.c.dtype == dtype || call.c.dtype == DType::f32);
  TROUPE_ASSERT(!call.bias.present() || (!call.accumulate && is_matrix(call.bias, 1, n, dtype)));

  const Tiling tiling = choose_tiling(m, n, k);
  if (call.c.dtype == DType::f32 || tiling.depth.parts == 1) return multiply_tiles(pool, call, tiling);
  // Several tasks add to each element, which is rounded only after the last. The depth is cut only when c has
  // few tiles, which bounds this copy.
  kernel::Matmul wide = call;
  wide.c = View::matrix(body_scratch(m * n), DType::f32, m, n);
  if (call.accumulate) run(pool, kernel::Copy{call.c, wide.c});
  multiply_tiles(pool, wide, tiling);
  run(pool, kernel::Copy{wide.c, call.c});
}

}  // namespace troupe::cpu
