// The one way to start a kernel and to reach its shared memory. Only this file and ptx.cuh differ between
// nvcc and the tests' shim, which runs the kernels on the CPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/cuda/cuda_calls.hpp"
#include "core/partition.hpp"
#include "kernels/cuda/queue.hpp"

#ifdef __CUDACC__
#define TROUPE_UNROLL _Pragma("unroll")
#define TROUPE_KEEP_LOOP _Pragma("unroll 1")
// For a kernel's parameter: references to it read it where it lies, and cause no copy for each thread.
#define TROUPE_IN_PLACE __grid_constant__
#else
#define TROUPE_UNROLL
#define TROUPE_KEEP_LOOP
#define TROUPE_IN_PLACE
#endif

namespace troupe::cuda {

constexpr int warp_size = 32;
constexpr int block_size = 256;

// An H100's. Grids follow from this and from shapes, never from the device, so sums have one order on all.
constexpr int64_t multiprocessors = 132;

// What every device gives a block without being asked for more.
constexpr size_t most_shared_bytes = 48 << 10;

// Grids and blocks have one dimension.
struct Grid {
  int64_t blocks = 1;
  int threads = block_size;
  size_t shared_bytes = 0;
};

// The block's `shared_bytes`, aligned to 128.
template <class T>
__device__ T* shared_memory() {
#ifdef __CUDACC__
  extern __shared__ __align__(128) uint4 dynamic_shared_memory[];
  return reinterpret_cast<T*>(dynamic_shared_memory);
#else
  return static_cast<T*>(shim::shared_memory());
#endif
}

// A grid without blocks does nothing.
template <class... Parameters, class... Arguments>
void launch(const Queue& queue, void (*kernel)(Parameters...), Grid grid, const Arguments&... arguments) {
  if (grid.blocks == 0 && !queue.preparing) return;
  if (grid.blocks > INT32_MAX) check(cudaErrorInvalidConfiguration, queue.name);
  const auto blocks = static_cast<unsigned>(grid.blocks);
#ifdef __CUDACC__
  if (grid.shared_bytes > most_shared_bytes) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(grid.shared_bytes)),
          queue.name);
  }
  if (queue.preparing) {
    cudaFuncAttributes attributes;
    return check(cudaFuncGetAttributes(&attributes, kernel), queue.name);
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(blocks);
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = queue.stream;
  check(cudaLaunchKernelEx(&config, kernel, arguments...), queue.name);
#else
  if (queue.preparing) return shim::load(reinterpret_cast<const void*>(kernel));
  check(shim::launch(
            {queue.name, reinterpret_cast<const void*>(kernel), blocks, grid.threads, grid.shared_bytes},
            queue.stream, [=] { kernel(arguments...); }),
        queue.name);
#endif
}

}  // namespace troupe::cuda
