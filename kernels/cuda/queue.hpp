// Where a kernel's launches go.
#pragma once

#include <cuda_runtime_api.h>

namespace troupe::cuda {

struct Queue {
  cudaStream_t stream = nullptr;
  const char* name = "kernel";  // For errors; a literal.
  // Launches only load their code. CUDA would do that at the first real launch, and may wait for the whole
  // device to do it.
  bool preparing = false;
  bool batch_invariant = false;  // As in GpuChoices.
};

}  // namespace troupe::cuda
