// The GPU that these tests run on. One program defines it by the stand-in, and the other by the real module.
#pragma once

#include <functional>

#include "core/device.hpp"
#include "kernels/kernels.hpp"

namespace troupe::test {

// The kernels are new each time, since they keep workspaces for every stream that they have seen.
void with_gpu(const std::function<void(Device&, Kernels&)>& visit);

}  // namespace troupe::test
