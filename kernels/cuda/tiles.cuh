// Matmuls in f32 without tensor cores. A block stages two 64 × 64 tiles in shared memory, the left
// and the right, and each of its 16 × 16 threads keeps a 4 × 4 patch of their product in registers.
//
// What stages a tile first waits for the block to finish with the old one, so the whole block must call it.
#pragma once

#include "kernels/cuda/packs.cuh"

namespace troupe::cuda {

constexpr int tile_size = 64;
constexpr int patch_size = 4;
constexpr int patches_across = tile_size / patch_size;
constexpr int tile_stride = tile_size + 4;  // Eight neighbouring rows start in different banks.
constexpr size_t tiles_bytes = 2 * tile_size * tile_stride * sizeof(float);
static_assert(patches_across * patches_across == block_size);

using PatchRow = Floats<patch_size>;

struct Patch {
  __device__ PatchRow& operator[](int row) { return rows[row]; }
  __device__ const PatchRow& operator[](int row) const { return rows[row]; }

  PatchRow rows[patch_size];
};

// The part of a matrix that a tile holds. The rest of the tile is zeros.
struct Window {
  int64_t row;
  int64_t col;
  int rows;
  int cols;
};

__device__ inline int within_tile(int64_t left) {
  return left < tile_size ? static_cast<int>(left) : tile_size;
}

__device__ inline float* left_tile() { return shared_memory<float>(); }
__device__ inline float* right_tile() { return shared_memory<float>() + tile_size * tile_stride; }

// A patch has neighbouring rows, which it shares with the other threads of its half of a warp.
__device__ inline int patch_row() { return static_cast<int>(threadIdx.x / patches_across * patch_size); }
__device__ inline int patch_lane() { return static_cast<int>(threadIdx.x % patches_across); }

// A patch's columns are neighbours too, except in a product with a transposed tile. There they are spread
// out, so that a warp reads neighbouring rows of that tile.
__device__ inline int patch_col() { return patch_lane() * patch_size; }
__device__ inline int spread_col(int j) { return patch_lane() + j * patches_across; }

__device__ __forceinline__ PatchRow read_four(const float* from) {
  const float4 four = *reinterpret_cast<const float4*>(from);
  return {{four.x, four.y, four.z, four.w}};
}

template <class T>
__device__ __forceinline__ Patch load_patch_as(const View& view, const Window& window) {
  Pack<T, patch_size> packs[patch_size] = {};
  TROUPE_UNROLL
  for (int i = 0; i < patch_size; ++i) {
    if (patch_row() + i >= window.rows || patch_col() >= window.cols) break;
    packs[i] = fetch<patch_size>(at<T>(view, window.row + patch_row() + i, window.col + patch_col()),
                                 window.cols - patch_col());
  }
  return {{widen(packs[0]), widen(packs[1]), widen(packs[2]), widen(packs[3])}};
}

__device__ __forceinline__ Patch load_patch(const View& view, const Window& window) {
  if (view.dtype == DType::f32) return load_patch_as<float>(view, window);
  if (view.dtype == DType::bf16) return load_patch_as<__nv_bfloat16>(view, window);
  return load_patch_as<__half>(view, window);
}

__device__ __forceinline__ void store_patch(const Patch& patch, const View& view, const Window& window) {
  TROUPE_UNROLL
  for (int i = 0; i < patch_size; ++i) {
    if (patch_row() + i >= window.rows || patch_col() >= window.cols) break;
    store(patch[i], view, window.row + patch_row() + i, window.col + patch_col(), window.cols - patch_col());
  }
}

__device__ __forceinline__ void place(const Patch& patch, float* tile) {
  float* corner = tile + patch_row() * tile_stride + patch_col();
  for (int i = 0; i < patch_size; ++i)
    *reinterpret_cast<float4*>(corner + i * tile_stride) = {patch[i][0], patch[i][1], patch[i][2],
                                                            patch[i][3]};
}

__device__ __forceinline__ void place_transposed(const Patch& patch, float* tile) {
  float* corner = tile + patch_col() * tile_stride + patch_row();
  for (int j = 0; j < patch_size; ++j)
    *reinterpret_cast<float4*>(corner + j * tile_stride) = {patch[0][j], patch[1][j], patch[2][j],
                                                            patch[3][j]};
}

__device__ __forceinline__ void place_spread(const Patch& patch, float* tile) {
  float* corner = tile + patch_row() * tile_stride + patch_lane();
  for (int i = 0; i < patch_size; ++i)
    for (int j = 0; j < patch_size; ++j) corner[i * tile_stride + j * patches_across] = patch[i][j];
}

// Runs `fill`, which places patches. Loading them beforehand lets the loads overlap the wait.
template <class Fill>
__device__ __forceinline__ void stage(Fill fill) {
  __syncthreads();
  fill();
  __syncthreads();
}

// sum += left · right, over the first `depth` columns of left. Patches from column `cols` on are left alone.
__device__ __forceinline__ void add_product(Patch& sum, int depth, int cols) {
  if (patch_col() >= cols) return;
  const float* left = left_tile() + patch_row() * tile_stride;
  const float* right = right_tile() + patch_col();
  for (int k = 0; k < depth; k += 4) {
    Patch a;
    Patch b;
    for (int i = 0; i < patch_size; ++i) a[i] = read_four(left + i * tile_stride + k);
    for (int d = 0; d < 4; ++d) b[d] = read_four(right + (k + d) * tile_stride);
    TROUPE_UNROLL
    for (int d = 0; d < 4; ++d) {
      TROUPE_UNROLL
      for (int i = 0; i < patch_size; ++i) {
        TROUPE_UNROLL
        for (int j = 0; j < patch_size; ++j) sum[i][j] += a[i][d] * b[d][j];
      }
    }
  }
}

// sum += left · rightᵀ, over the first `depth` columns of both. The patch's columns are spread.
__device__ __forceinline__ void add_transposed_product(Patch& sum, int depth) {
  const float* left = left_tile() + patch_row() * tile_stride;
  const float* right = right_tile() + patch_lane() * tile_stride;
  for (int k = 0; k < depth; k += 4) {
    Patch a;
    Patch b;
    for (int i = 0; i < patch_size; ++i) a[i] = read_four(left + i * tile_stride + k);
    for (int j = 0; j < patch_size; ++j) b[j] = read_four(right + j * patches_across * tile_stride + k);
    TROUPE_UNROLL
    for (int d = 0; d < 4; ++d) {
      TROUPE_UNROLL
      for (int i = 0; i < patch_size; ++i) {
        TROUPE_UNROLL
        for (int j = 0; j < patch_size; ++j) sum[i][j] += a[i][d] * b[j][d];
      }
    }
  }
}

}  // namespace troupe::cuda
