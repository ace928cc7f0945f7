// Matmuls, cut into tiles so that the bits depend on the shape alone. One thread multiplies each tile, since
// oneDNN's own threading would tie them to the thread count.
#include <algorithm>
#include <vector>

#include "kernels/cpu/blocked_matmul.hpp"
#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/few_rows_matmul.hpp"
#include "kernels/cpu/matmul_serial.hpp"
#include "kernels/cpu/staging.hpp"
#include "kernels/cpu/sums.hpp"
#include "kernels/cpu/tasks.hpp"
#include "kernels/dense.hpp"

namespace troupe::cpu {
namespace {

constexpr int64_t grain = 16;

// oneDNN's operands and decoded weights must fit the cache. The blocked matmul cuts a tile again by itself.
constexpr int64_t longest_cached_side = 640;
constexpr int64_t longest_blocked_side = 1536;

struct Tiling {
  Partition rows;
  Partition cols;
  Partition depth;

  int64_t tiles() const { return rows.parts * cols.parts; }
  int64_t tasks() const { return tiles() * depth.parts; }
  Partition& longer() { return rows.largest() > cols.largest() ? rows : cols; }
  // The last tile is the smallest.
  bool is_blocked() const { return suits_blocks(rows[rows.parts - 1].size(), cols[cols.parts - 1].size()); }
};

// Every tile packs its operands anew, at a cost that falls with its sides, so tiles stay large and near
// square. Halving keeps them equal and their count even.
Tiling choose_tiling(int64_t m, int64_t n, int64_t k, int64_t b_grain, int64_t longest_side) {
  constexpr int64_t least_shared_work = 1 << 21;  // In multiply-adds.
  constexpr int64_t enough_tasks = 64;
  constexpr int64_t longest_depth = 2048;
  Tiling tiling{{m, 1, grain}, {n, 1, b_grain}, {k, 1, b_grain}};
  // With few rows the time goes into reading b, and with little depth into writing c.
  if (std::max(m, grain) * n * std::max(k, grain) < least_shared_work) return tiling;
  while (true) {
    Partition& longer = tiling.longer();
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

// The blocked matmul's bits do not depend on its tiles, so these may be cut until every thread has a fair
// share.
Tiling share_among(int64_t threads, Tiling tiling) {
  while (tiling.tasks() % threads != 0 && tiling.tasks() < 4 * threads) {
    Tiling finer = tiling;
    finer.longer().parts *= 2;
    if (!finer.is_blocked()) break;
    tiling = finer;
  }
  return tiling;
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

PackedProduct part_of(const PackedProduct& call, Box tile, Range depth) {
  return {{.a = box_of(call.a, {tile.rows, depth}),
           .transpose_b = call.transpose_b,
           .c = box_of(call.c, tile),
           .scale = call.scale},
          box_of(call.packed, {depth, tile.cols}, call.transpose_b)};
}

// The first slice of the depth. If c has a half type it is the only one, and is summed in scratch.
template <class Product>
void start_tile(const Product& call, Box tile, Range depth) {
  Product part = part_of(call, tile, depth);
  const View c = part.c;
  const bool rounds = c.dtype != DType::f32;
  const int64_t stride = staged_stride(c.cols);
  const int64_t own_floats = rounds ? c.rows * stride : 0;
  float* scratch = thread_scratch(own_floats + (depth.empty() ? 0 : serial_scratch_floats(part)));
  if (rounds) part.c = {scratch, DType::f32, c.rows, c.cols, stride};
  if (call.bias.present()) {
    // With no stride, every row is the bias.
    copy_matrix({call.bias.col_range(tile.cols).data, call.bias.dtype, c.rows, c.cols, 0}, part.c);
  } else if (call.accumulate) {
    if (rounds) copy_matrix(c, part.c);
  } else if (depth.empty()) {
    for (int64_t row = 0; row < c.rows; ++row) std::fill_n(part.c.template row<float>(row), c.cols, 0.0F);
  }
  part.accumulate = call.accumulate || call.bias.present();
  if (!depth.empty()) multiply_serially(part, scratch + own_floats);
  if (rounds) copy_matrix(part.c, c);
}

template <class Product>
void multiply_tiles(ThreadPool& pool, const Product& call, const Tiling& tiling) {
  std::vector<Progress> progress(tiling.tasks());
  for_each_task(pool, tiling.tasks(), [&](int64_t task) {
    const Progress::Scope scope(progress[task]);
    const int64_t index = task % tiling.tiles();
    const Box tile{tiling.rows[index / tiling.cols.parts], tiling.cols[index % tiling.cols.parts]};
    const Range depth = tiling.depth[task / tiling.tiles()];
    if (task < tiling.tiles()) return start_tile(call, tile, depth);
    // Later slices of the depth are multiplied side by side, and added in order.
    Product part = part_of(call, tile, depth);
    const View c = part.c;
    const int64_t own_floats = round_up(c.size(), grain);
    float* scratch = thread_scratch(own_floats + serial_scratch_floats(part));
    part.c = View::matrix(scratch, DType::f32, c.rows, c.cols);
    multiply_serially(part, scratch + own_floats);
    progress[task - tiling.tiles()].await(Progress::end);
    add_matrix(part.c, c);
  });
}

template <class Product>
void multiply_member(ThreadPool& pool, const Product& call, int64_t b_grain, int64_t longest_side) {
  const int64_t m = call.c.rows;
  const int64_t n = call.c.cols;
  const Tiling tiling = share_among(pool.threads(), choose_tiling(m, n, call.depth(), b_grain, longest_side));
  if (call.c.dtype == DType::f32 || tiling.depth.parts == 1) return multiply_tiles(pool, call, tiling);
  // Several tasks add to each element, which is rounded only after the last. The depth is cut only when c has
  // few tiles, which bounds this copy.
  Product wide = call;
  wide.c = View::matrix(body_scratch(m * n), DType::f32, m, n);
  if (call.accumulate) run(pool, kernel::Copy{call.c, wide.c});
  multiply_tiles(pool, wide, tiling);
  run(pool, kernel::Copy{wide.c, call.c});
}

}  // namespace

void run(ThreadPool& pool, const kernel::Matmul& call) {
  for (int64_t index = 0; index < call.batch.count; ++index) {
    const kernel::Matmul member = call.member(index);
    const int64_t side =
        suits_blocks(member.c.rows, member.c.cols) ? longest_blocked_side : longest_cached_side;
    has_few_rows(member) ? multiply_few_rows(pool, member) : multiply_member(pool, member, grain, side);
  }
}

void run(ThreadPool& pool, const kernel::PackedMatmul& call) {
  multiply_member(pool, product_of(call), packed_grain, longest_cached_side);
}

}  // namespace troupe::cpu
