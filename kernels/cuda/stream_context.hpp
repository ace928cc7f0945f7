// What the runners of one stream's matmuls and attention work with.
#pragma once

#include <atomic>

#include "kernels/cuda/gpu_traits.hpp"
#include "kernels/cuda/scratch.hpp"
#include "kernels/gpu_options.hpp"

namespace troupe::cuda {

struct StreamContext {
  Device& device;
  int gpu;
  GpuTraits traits;
  const GpuKernelOptions& options;  // Its `trials` is never null.
  std::atomic<int64_t>& slow_calls;
  Scratch scratch;
};

}  // namespace troupe::cuda
