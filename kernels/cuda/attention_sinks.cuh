// How troupe's own attention kernels read a sink.
#pragma once

#include <cmath>

#include "kernels/cuda/packs.cuh"

namespace troupe::cuda {

// Without sinks it is a score that weighs nothing.
__device__ __forceinline__ float sink_of(const View& sinks, int head) {
  if (!sinks.present()) return -INFINITY;
  if (sinks.dtype == DType::f32) return sinks.as<float>()[head];
  if (sinks.dtype == DType::bf16) return __bfloat162float(sinks.as<__nv_bfloat16>()[head]);
  return __half2float(sinks.as<__half>()[head]);
}

}  // namespace troupe::cuda
