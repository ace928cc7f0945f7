// Checks on the host that a call's operands fit together, since a kernel that overran one would fail the
// device.
#pragma once

#include "kernels/kernels.hpp"

namespace troupe::cuda {

// False for a call that would change nothing. Asserts that any other is sound.
bool has_work(const KernelCall& call);

}  // namespace troupe::cuda
