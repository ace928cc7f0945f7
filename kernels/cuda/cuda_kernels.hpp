// The kernels' CUDA bodies.
#pragma once

#include <memory>

#include "core/device.hpp"
#include "kernels/gpu_options.hpp"

namespace troupe::cuda {

// Workspaces come from `device`, which is GPU `gpu`.
std::unique_ptr<Kernels> make_kernels(Device& device, int gpu, GpuKernelOptions options = {});

}  // namespace troupe::cuda
