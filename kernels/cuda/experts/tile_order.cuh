// Deals the tiles of a grouped matmul's result to the blocks of a grid. Tiles are Size × Size.
#pragma once

#include "kernels/cuda/experts/slots.cuh"

namespace troupe::cuda::experts {

// The part of one expert's product that a block computes.
struct Tile {
  int expert;
  int first_slot;  // The expert's.
  int row;         // In the expert's product.
  int col;
  int rows;
  int cols;
  int depth;
};

// Blocks go round again if there are more tiles. That bounds the number that start only to find no work.
constexpr int64_t most_tile_blocks = 64 * multiprocessors;

template <int Size>
__device__ int tiles_in(int64_t length) {
  return (static_cast<int>(length) + Size - 1) / Size;
}

// Cuts a tile out of a whole product. Tiles go down the columns of a band of rows, so those in flight form a
// square, whose operands stay in the L2 cache.
template <int Size>
__device__ __forceinline__ Tile cut_tile(Tile product, int index) {
  constexpr int band = 16;
  const int per_band = band * tiles_in<Size>(product.cols);
  const int top = index / per_band * band;
  const int height = std::min(tiles_in<Size>(product.rows) - top, int{band});
  product.row = (top + index % per_band % height) * Size;
  product.col = index % per_band / height * Size;
  product.rows = std::min(product.rows - product.row, Size);
  product.cols = std::min(product.cols - product.col, Size);
  return product;
}

// An expert's rows of tiles are numbered from offset / Size + expert. That leaves each expert enough numbers,
// and at most one too many, and needs no sum over the experts before it. The offsets may be a run of a longer
// list, and then do not start at 0.
template <int Size, class Visitor>
__device__ __forceinline__ void for_each_tile(const kernel::GroupedMatmul& call, Visitor visit) {
  const auto start = [&](int expert) { return index_at(call.offsets, expert) / Size + expert; };
  const auto count = static_cast<int>(call.experts());
  const auto cols = static_cast<int>(call.output.cols);
  const auto depth = static_cast<int>(call.input.matrix.cols);
  const int across = tiles_in<Size>(cols);
  for (int index = start(0) * across + blockIdx.x; index < start(count) * across; index += gridDim.x) {
    const int expert = find_expert(count, index / across, start);
    const int first_slot = index_at(call.offsets, expert);
    const int slots = index_at(call.offsets, expert + 1) - first_slot;
    const int own = index - start(expert) * across;
    if (own < tiles_in<Size>(slots) * across)
      visit(cut_tile<Size>({expert, first_slot, 0, 0, slots, cols, depth}, own));
  }
}

template <int Size>
int64_t tile_blocks(const kernel::GroupedMatmul& call) {
  return std::min((call.output.rows / Size + call.experts()) * ceil_div(call.output.cols, Size),
                  most_tile_blocks);
}

// An expert without slots has tiles only if they must be zeroed.
template <int Size, class Visitor>
__device__ __forceinline__ void for_each_tile(const kernel::GroupedWeightGradient& call, Visitor visit) {
  const auto rows = static_cast<int>(call.a.matrix.cols);
  const auto cols = static_cast<int>(call.gradient.cols);
  const int per_expert = tiles_in<Size>(rows) * tiles_in<Size>(cols);
  for (int index = blockIdx.x; index < call.experts() * per_expert; index += gridDim.x) {
    const int expert = index / per_expert;
    const int first_slot = index_at(call.offsets, expert);
    const int slots = index_at(call.offsets, expert + 1) - first_slot;
    if (slots > 0 || !call.accumulate)
      visit(cut_tile<Size>({expert, first_slot, 0, 0, rows, cols, slots}, index % per_expert));
  }
}

template <int Size>
int64_t tile_blocks(const kernel::GroupedWeightGradient& call) {
  return std::min(call.experts() * ceil_div(call.a.matrix.cols, Size) * ceil_div(call.gradient.cols, Size),
                  most_tile_blocks);
}

// Where a tile goes: result = scale · product + base. Both views start at the tile's corner.
struct TileTarget {
  View result;
  View base;  // Optional.
  float scale;
};

__device__ __forceinline__ View corner_of(const View& matrix, int64_t row, const Tile& tile) {
  const int64_t bytes = (row * matrix.stride + tile.col) * (matrix.dtype == DType::f32 ? 4 : 2);
  return {matrix.as<char>() + bytes, matrix.dtype, tile.rows, tile.cols, matrix.stride};
}

__device__ __forceinline__ TileTarget target_of(const kernel::GroupedMatmul& call, const Tile& tile) {
  const View result = corner_of(call.output, tile.first_slot + tile.row, tile);
  if (!call.bias.present()) return {result, call.accumulate ? result : View{}, call.scale};
  View bias = corner_of(call.bias, tile.expert, tile);
  bias.stride = 0;  // Every row is the bias.
  return {result, bias, call.scale};
}

__device__ __forceinline__ TileTarget target_of(const kernel::GroupedWeightGradient& call, const Tile& tile) {
  const View result = corner_of(call.gradient, tile.expert * call.a.matrix.cols + tile.row, tile);
  return {result, call.accumulate ? result : View{}, 1};
}

}  // namespace troupe::cuda::experts
