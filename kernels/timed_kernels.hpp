// Chooses the kernels whose times are compared between ranks, to find a slow device.
#pragma once

#include <optional>

#include "core/kernel_watch.hpp"
#include "kernels/kernels.hpp"

namespace troupe::kernel {

// The call's kind and work, if it is to be timed. Only plain and packed matmuls are, since the work of
// attention and of experts depends on data that the host does not see. `watch` may be null.
std::optional<KernelTime> pick_for_timing(const KernelCall& call, KernelWatch* watch);

}  // namespace troupe::kernel
