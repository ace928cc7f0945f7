// What the checking kernels share. They take one element at a time, and use nothing of the kernels that they
// judge.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/cuda/checks/check_bench.hpp"
#include "kernels/cuda/launch.cuh"

namespace troupe::cuda {

__device__ inline float read_element(const View& view, int64_t index) {
  if (view.dtype == DType::f32) return view.as<float>()[index];
  if (view.dtype == DType::bf16) return __bfloat162float(view.as<__nv_bfloat16>()[index]);
  return __half2float(view.as<__half>()[index]);
}

__device__ inline void write_element(const View& view, int64_t index, float value) {
  if (view.dtype == DType::f32) {
    view.as<float>()[index] = value;
  } else if (view.dtype == DType::bf16) {
    view.as<__nv_bfloat16>()[index] = __float2bfloat16(value);
  } else {
    view.as<__half>()[index] = __float2half(value);
  }
}

// The thread that claims the record fills it, so its fields belong together.
__device__ inline void note_wrong(Findings* findings, int64_t row, int64_t col, float got, float right) {
  if (atomicCAS(&findings->wrong, 0, 1) != 0) return;
  findings->row = static_cast<int32_t>(row);
  findings->col = static_cast<int32_t>(col);
  findings->got = got;
  findings->right = right;
}

template <class Visitor>
__device__ void for_each_item(int64_t count, Visitor visit) {
  for (int64_t item = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; item < count;
       item += int64_t{gridDim.x} * blockDim.x)
    visit(item);
}

inline Grid item_grid(int64_t count) { return {std::min(ceil_div(count, block_size), 8 * multiprocessors)}; }

}  // namespace troupe::cuda
