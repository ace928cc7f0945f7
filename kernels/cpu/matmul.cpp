// Matrix products: oneDNN on one thread per tile. Its own threading would tie the bits to the thread count.
#include <dnnl.h>
#include <omp.h>

#include <vector>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/sums.hpp"
#include "kernels/cpu/tasks.hpp"

namespace troupe::cpu {
namespace {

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
  constexpr int64_t grain = 16;
  constexpr int64_t least_shared_work = 1 << 21;  // In multiply-adds.
  constexpr int64_t enough_tasks = 128;
  constexpr int64_t longest_side = 640;
  constexpr int64_t longest_depth = 2048;
  Tiling tiling{{m, 1, grain}, {n, 1, grain}, {k, 1, grain}};
  // With few rows, the time goes into reading b.
  if (std::max(m, grain) * n * k < least_shared_work) return tiling;
  while (tiling.tasks() < enough_tasks) {
    Partition& longer = tiling.rows.largest() > tiling.cols.largest() ? tiling.rows : tiling.cols;
    if (longer.largest() > longest_side) {
      longer.parts *= 2;
    } else if (tiling.depth.largest() > longest_depth) {
      tiling.depth.parts *= 2;
    } else if (tiling.tasks() == 1) {
      (k > 2 * longer.largest() ? tiling.depth : longer).parts *= 2;
    } else {
      break;
    }
  }
  return tiling;
}

// The box of a matrix as it is after the transpose.
View part_of(const View& view, bool transposed, Range rows, Range cols) {
  return transposed ? view.row_range(cols).col_range(rows) : view.row_range(rows).col_range(cols);
}

// A single row may have any stride, but oneDNN checks it all the same.
int64_t leading_size(const View& view) { return std::max(view.stride, view.cols); }

void multiply(const kernel::Matmul& call, Box tile, Range depth, const View& c, bool accumulate) {
  const View a = part_of(call.a, call.transpose_a, tile.rows, depth);
  const View b = part_of(call.b, call.transpose_b, depth, tile.cols);
  omp_set_num_threads(1);  // Holds for the calling thread only.
  const dnnl_status_t status =
      dnnl_sgemm(call.transpose_a ? 'T' : 'N', call.transpose_b ? 'T' : 'N', c.rows, c.cols, depth.size(), 1,
                 a.as<float>(), leading_size(a), b.as<float>(), leading_size(b), accumulate ? 1 : 0,
                 c.as<float>(), leading_size(c));
  if (status == dnnl_out_of_memory)
    throw RunError("out of memory in a {} x {} x {} matrix product", c.rows, c.cols, depth.size());
  TROUPE_ASSERT(status == dnnl_success);
}

void start_tile(const kernel::Matmul& call, Box tile, Range depth, const View& c) {
  if (call.bias.present()) {
    for (int64_t row = 0; row < c.rows; ++row)
      std::copy_n(call.bias.as<float>() + tile.cols.begin, c.cols, c.row<float>(row));
  } else if (depth.empty() && !call.accumulate) {
    for (int64_t row = 0; row < c.rows; ++row) std::fill_n(c.row<float>(row), c.cols, 0.0F);
  }
  if (!depth.empty()) multiply(call, tile, depth, c, call.accumulate || call.bias.present());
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
    const View slice = View::matrix(thread_scratch(c.size()), DType::f32, c.rows, c.cols);
    multiply(call, tile, depth, slice, false);
    progress[task - tiling.tiles()].await(Progress::end);
    add_matrix(slice, c);
  });
}

}  // namespace troupe::cpu
