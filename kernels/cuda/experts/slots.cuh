// How a kernel finds its way among the slots, whose offsets only the device knows.
#pragma once

#include "kernels/cuda/packs.cuh"
#include "kernels/experts.hpp"

namespace troupe::cuda::experts {

__device__ inline int index_at(const View& list, int64_t row) { return *at<int32_t>(list, row); }

__device__ inline int row_of(const kernel::SlotRows& source, int slot) {
  return source.rows.present() ? index_at(source.rows, slot) : slot;
}

// The last expert for which start(expert) <= position. `start` never falls, and the first is such an expert.
template <class Start>
__device__ __forceinline__ int find_expert(int count, int position, Start start) {
  int low = 0;
  for (int high = count; high - low > 1;) {
    const int middle = (low + high) / 2;
    if (start(middle) <= position) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

// For a router's logits and weights, which are too few for their type to deserve a kernel.
__device__ inline float load_one(const View& view, int64_t row, int64_t col) {
  if (view.dtype == DType::f32) return *at<float>(view, row, col);
  if (view.dtype == DType::bf16) return __bfloat162float(*at<__nv_bfloat16>(view, row, col));
  return __half2float(*at<__half>(view, row, col));
}

__device__ inline void store_one(float value, const View& view, int64_t row, int64_t col) {
  if (view.dtype == DType::f32) {
    *at<float>(view, row, col) = value;
  } else if (view.dtype == DType::bf16) {
    *at<__nv_bfloat16>(view, row, col) = __float2bfloat16(value);
  } else {
    *at<__half>(view, row, col) = __float2half(value);
  }
}

}  // namespace troupe::cuda::experts
