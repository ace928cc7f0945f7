// Finds and loads the CUDA module: beside the program, or where TROUPE_CUDA_MODULE says.
#pragma once

#include "comm/cuda_entry.hpp"
#include "core/environment.hpp"

namespace troupe {

// It stays loaded. Throws RunError, with a way out, if it or one of NVIDIA's libraries is missing.
const CudaEntry& load_cuda_module(const Environment& environment);

}  // namespace troupe
