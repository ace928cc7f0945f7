#include "kernels/cuda/gpu_traits.hpp"

#include <algorithm>

#include "core/cuda/cuda_calls.hpp"

namespace troupe::cuda {

int oldest_built_capability() {
#ifdef __CUDA_ARCH_LIST__
  return std::min({__CUDA_ARCH_LIST__}) / 10;
#else
  return 0;
#endif
}

GpuTraits GpuTraits::of(int gpu) {
  const auto read = [gpu](cudaDeviceAttr attribute) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, attribute, gpu), "reading the GPU's properties");
    return value;
  };
  return {10 * read(cudaDevAttrComputeCapabilityMajor) + read(cudaDevAttrComputeCapabilityMinor),
          static_cast<size_t>(read(cudaDevAttrMaxSharedMemoryPerBlockOptin))};
}

}  // namespace troupe::cuda
