// The matmul for what cuBLASLt declines: any type, stride, alignment and depth, without tensor cores.
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/tiles.cuh"

namespace troupe::cuda {
namespace {

// `window` is in the operand as it is after the transpose.
__device__ __forceinline__ Patch load_operand(const View& view, bool transposed, const Window& window) {
  return load_patch(view, transposed ? Window{window.col, window.row, window.cols, window.rows} : window);
}

__device__ __forceinline__ void place_operand(const Patch& patch, bool transposed, float* tile) {
  if (transposed) return place_transposed(patch, tile);
  place(patch, tile);
}

// One block per tile of c.
__global__ void __launch_bounds__(block_size) multiply_tiles(kernel::Matmul call) {
  const int64_t across = (call.c.cols + tile_size - 1) / tile_size;
  const int64_t row = blockIdx.x / across * tile_size;
  const int64_t col = blockIdx.x % across * tile_size;
  const Window own{row, col, within_tile(call.c.rows - row), within_tile(call.c.cols - col)};
  const int64_t depth = call.transpose_a ? call.a.rows : call.a.cols;

  Patch sum{};
  for (int64_t k = 0; k < depth; k += tile_size) {
    const int count = within_tile(depth - k);
    const Patch a = load_operand(call.a, call.transpose_a, {row, k, own.rows, count});
    const Patch b = load_operand(call.b, call.transpose_b, {k, col, count, own.cols});
    stage([&] {
      place_operand(a, call.transpose_a, left_tile());
      place_operand(b, call.transpose_b, right_tile());
    });
    add_product(sum, count, own.cols);
  }

  if (call.accumulate || call.bias.data != nullptr) {
    // With no stride, every row is the bias.
    const View base =
        call.accumulate ? call.c : View{call.bias.data, call.bias.dtype, call.c.rows, call.c.cols, 0};
    const Patch start = load_patch(base, own);
    for (int i = 0; i < patch_size; ++i)
      for (int j = 0; j < patch_size; ++j) sum[i][j] += start[i][j];
  }
  for (PatchRow& sums : sum.rows)
    for (float& value : sums.values) value *= call.scale;
  store_patch(sum, call.c, own);
}

}  // namespace

void run(const Queue& queue, const kernel::Matmul& call) {
  const int64_t tiles = ceil_div(call.c.rows, tile_size) * ceil_div(call.c.cols, tile_size);
  for (int64_t index = 0; index < call.batch.count; ++index)
    launch(queue, multiply_tiles, {tiles, block_size, tiles_bytes}, call.member(index));
}

}  // namespace troupe::cuda
