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

// The box of a matrix as it is after the transpose.
View part_of(const View& view, bool transposed, Range rows, Range cols) {
  return transposed ? view.row_range(cols).col_range(rows) : view.row_range(rows).col_range(cols);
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

// One task: a tile of c over a slice of the depth.
//
// At these sizes oneDNN reads the operands where they lie, and a transpose or a long stride can halve its
// rate. Such an operand is first copied, a chunk at a time, if the tile reuses it enough to repay that.
class TileTask {
 public:
  TileTask(const kernel::Matmul& call, Box tile, Range depth)
      : call_(call),
        tile_(tile),
        depth_(depth),
        stage_a_(tile.cols.size() >= least_reuse && (call.transpose_a || call.a.stride > long_a_stride)),
        stage_b_(tile.rows.size() >= least_reuse && (call.transpose_b || call.b.stride > long_b_stride)) {}

  int64_t scratch_floats() const { return a_floats() + b_floats(); }

  void multiply(const View& c, bool accumulate, float* scratch) const {
    const Partition chunks{depth_.size(), stage_a_ || stage_b_ ? ceil_div(depth_.size(), chunk_depth) : 1,
                           grain};
    for (int64_t index = 0; index < chunks.parts; ++index) {
      const Range chunk = chunks[index].shifted(depth_.begin);
      View a = part_of(call_.a, call_.transpose_a, tile_.rows, chunk);
      View b = part_of(call_.b, call_.transpose_b, chunk, tile_.cols);
      if (stage_a_) a = stage(a, call_.transpose_a, scratch);
      if (stage_b_) b = stage(b, call_.transpose_b, scratch + a_floats());
      sgemm(a, call_.transpose_a && !stage_a_, b, call_.transpose_b && !stage_b_, c, accumulate || index > 0);
    }
  }

 private:
  static constexpr int64_t least_reuse = 96;
  static constexpr int64_t long_a_stride = 4096;
  static constexpr int64_t long_b_stride = 1024;
  static constexpr int64_t chunk_depth = 256;

  int64_t a_floats() const { return stage_a_ ? tile_.rows.size() * staged_stride(chunk_depth) : 0; }
  int64_t b_floats() const { return stage_b_ ? chunk_depth * staged_stride(tile_.cols.size()) : 0; }

  const kernel::Matmul& call_;
  Box tile_;
  Range depth_;
  bool stage_a_;
  bool stage_b_;
};

void start_tile(const kernel::Matmul& call, Box tile, Range depth, const View& c) {
  if (call.bias.present()) {
    for (int64_t row = 0; row < c.rows; ++row)
      std::copy_n(call.bias.as<float>() + tile.cols.begin, c.cols, c.row<float>(row));
  } else if (depth.empty() && !call.accumulate) {
    for (int64_t row = 0; row < c.rows; ++row) std::fill_n(c.row<float>(row), c.cols, 0.0F);
  }
  if (depth.empty()) return;
  const TileTask product(call, tile, depth);
  product.multiply(c, call.accumulate || call.bias.present(), thread_scratch(product.scratch_floats()));
}

}  // namespace

void run(ThreadPool& pool, const kernel::Matmul& call) {
  if (call.c.size() == 0) return;
  const int64_t m = call.c.rows;
  const int64_t n = call.c.cols;
  const int64_t k = call.transpose_a ? call.a.rows : call.a.cols;
  TROUPE_ASSERT(alike(call.c) && (call.transpose_a ? is_matrix(call.a, k, m) : is_matrix(call.a, m, k)));
  TROUPE_ASSERT(call.transpose_b ? is_matrix(call.b, n, k) : is_matrix(call.b, k, n));
  TROUPE_ASSERT(!call.bias.present() || (!call.accumulate && is_matrix(call.bias, 1, n)));

  const Tiling tiling = choose_tiling(m, n, k);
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

}  // namespace troupe::cpu
