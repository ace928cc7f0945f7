// What the choice of a kernel needs to know of a GPU.
#pragma once

#include <cstddef>

#include "core/dtype.hpp"

namespace troupe::cuda {

// The lowest compute capability that this build has code for.
int oldest_built_capability();

struct GpuTraits {
  static GpuTraits of(int gpu);

  // Leaving TF32 aside.
  bool has_tensor_cores_for(DType dtype) const {
    return dtype == DType::f16 || (dtype == DType::bf16 && capability >= 80);
  }

  // How many such blocks fit a multiprocessor's shared memory, from SM80 on. The system takes 1 KiB for each.
  int blocks_with(size_t bytes) const { return static_cast<int>((shared_bytes + 1024) / (bytes + 1024)); }

  int capability = 0;       // 90 for SM90.
  size_t shared_bytes = 0;  // The most that a block can ask for.
};

}  // namespace troupe::cuda
