// The kernels' CUDA bodies.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/device.hpp"
#include "kernels/kernels.hpp"

namespace troupe::cuda {

// Workspaces come from `device`, which is GPU `gpu`. `note` is told which attention path is in use.
std::unique_ptr<Kernels> make_kernels(Device& device, int gpu, std::function<void(const std::string&)> note);

}  // namespace troupe::cuda
