// The shape, arithmetic and memory traffic of a call, for traces and messages.
#pragma once

#include "core/trace.hpp"
#include "kernels/kernels.hpp"

namespace troupe::kernel {

// Only matmuls and attention have flops. The host does not know the documents' lengths, so attention's flops
// assume documents of equal length. They leave out what its backward pass recomputes.
WorkSize size_of_work(const KernelCall& call);

}  // namespace troupe::kernel
