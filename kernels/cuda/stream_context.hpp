// What the runners of one stream's matmuls and attention work with.
#pragma once

#include <atomic>

#include "kernels/cuda/gpu_traits.hpp"
#include "kernels/cuda/scratch.hpp"
#include "kernels/gpu_options.hpp"

namespace troupe::cuda {

// Whether a matmul of so many products counts among the slow calls if it leaves the fast path. A smaller one
// takes no longer than its launch.
constexpr bool counts_as_slow(DType dtype, int64_t products) {
  return dtype != DType::f32 && products >= 1 << 20;
}

struct StreamContext {
  Device& device;
  int gpu;
  GpuTraits traits;
  const GpuKernelOptions& options;  // Its `trials` is never null.
  std::atomic<int64_t>& slow_calls;
  Scratch scratch;
};

}  // namespace troupe::cuda
