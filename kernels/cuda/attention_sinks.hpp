// The sinks' gradient, which follows either of troupe's own backward passes.
#pragma once

#include "kernels/attention.hpp"
#include "kernels/cuda/queue.hpp"

namespace troupe::cuda {

// The call's scratch must hold output · output_gradient for each query and head. Does nothing if the call
// wants no such gradient.
void add_sink_gradient(const Queue& queue, const kernel::AttentionBackward& call);

}  // namespace troupe::cuda
