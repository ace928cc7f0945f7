// Finds and loads the CUDA module: where TROUPE_CUDA_MODULE says, beside the program, or where it is
// installed.
#pragma once

#include "comm/cuda_entry.hpp"
#include "core/environment.hpp"

namespace troupe {

std::filesystem::path cuda_module_of(const std::filesystem::path& program, const Environment& environment);

// The module stays loaded. Throws RunError, with a way out, if it or one of NVIDIA's libraries is missing.
const CudaEntry& load_cuda_module(const Environment& environment);

}  // namespace troupe
