// Finds out what CUDA offers on this machine. It creates no context, so it takes no memory on any GPU.
#pragma once

#include "comm/cuda_entry.hpp"

namespace troupe::cuda {

// Never throws.
CudaSurvey survey();

// Throws InputError, with a way out, unless the module can run on that GPU.
void require_usable(int gpu);

// As CudaBackend::identity.
std::string identity_of(int gpu);

}  // namespace troupe::cuda
