// Grouped matmuls without tensor cores.
#include "kernels/cuda/experts/grouped_matmul.hpp"
#include "kernels/cuda/experts/tile_order.cuh"
#include "kernels/cuda/tiles.cuh"

namespace troupe::cuda::experts {
namespace {

// The window's rows are slots.
__device__ __forceinline__ Patch load_slots(const kernel::SlotRows& source, const Window& window) {
  Patch patch{};
  TROUPE_UNROLL
  for (int i = 0; i < patch_size; ++i) {
    if (patch_row() + i >= window.rows || patch_col() >= window.cols) break;
    patch[i] = load<patch_size>(source.matrix, row_of(source, static_cast<int>(window.row) + patch_row() + i),
                                window.col + patch_col(), window.cols - patch_col());
  }
  return patch;
}

// The only reader of the weights. The patch lies as they do, so it may have to be transposed.
__device__ __forceinline__ Patch load_weights(const kernel::GroupedMatmul& call, const Tile& tile, int k,
                                              int count) {
  const int64_t expert = tile.expert;
  return load_patch(call.weights, call.transposed
                                      ? Window{expert * call.output.cols + tile.col, k, tile.cols, count}
                                      : Window{expert * tile.depth + k, tile.col, count, tile.cols});
}

// Stages the operands from depth k on.
__device__ __forceinline__ void stage_operands(const kernel::GroupedMatmul& call, const Tile& tile, int k,
                                               int count) {
  const Patch input = load_slots(call.input, {tile.first_slot + tile.row, k, tile.rows, count});
  const Patch weights = load_weights(call, tile, k, count);
  stage([&] {
    place(input, left_tile());
    if (call.transposed) return place_transposed(weights, right_tile());
    place(weights, right_tile());
  });
}

__device__ __forceinline__ void stage_operands(const kernel::GroupedWeightGradient& call, const Tile& tile,
                                               int k, int count) {
  const Patch a = load_slots(call.a, {tile.first_slot + k, tile.row, count, tile.rows});
  const Patch b = load_slots(call.b, {tile.first_slot + k, tile.col, count, tile.cols});
  stage([&] {
    place_transposed(a, left_tile());
    place(b, right_tile());
  });
}

template <class Call>
__global__ void __launch_bounds__(block_size) multiply_groups_plainly(const TROUPE_IN_PLACE Call call) {
  for_each_tile<tile_size>(call, [&](const Tile& tile) {
    Patch sum{};
    for (int k = 0; k < tile.depth; k += tile_size) {
      const int count = within_tile(tile.depth - k);
      stage_operands(call, tile, k, count);
      if (patch_row() < tile.rows) add_product(sum, count, tile.cols);
    }
    const TileTarget target = target_of(call, tile);
    const Window whole{0, 0, tile.rows, tile.cols};
    const Patch base = target.base.present() ? load_patch(target.base, whole) : Patch{};
    for (int i = 0; i < patch_size; ++i)
      for (int j = 0; j < patch_size; ++j) sum[i][j] = target.scale * sum[i][j] + base[i][j];
    store_patch(sum, target.result, whole);
  });
}

__global__ void write_zeros(View gradient) {
  constexpr int size = pack_size<float>;
  for_each_pack<size>(gradient.rows, gradient.cols, [&](int64_t row, int64_t col, int64_t left) {
    store(Floats<size>{}, at<float>(gradient, row, col), left);
  });
}

template <class Call>
void launch_plainly(const Queue& queue, const Call& call) {
  launch(queue, multiply_groups_plainly<Call>, {tile_blocks<tile_size>(call), block_size, tiles_bytes}, call);
}

}  // namespace

void run_plainly(const Queue& queue, const kernel::GroupedMatmul& call) { launch_plainly(queue, call); }

void run_plainly(const Queue& queue, const kernel::GroupedWeightGradient& call) {
  launch_plainly(queue, call);
}

void zero_gradient(const Queue& queue, const View& gradient) {
  launch(queue, write_zeros, pack_grid(gradient.rows, gradient.cols, pack_size<float>), gradient);
}

}  // namespace troupe::cuda::experts
