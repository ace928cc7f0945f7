// Matmuls on packed weights. A bounded part of the weights is decoded into the stream's scratch, and
// `multiply` runs the plain matmul of that part. Generation's few rows go to the fused kernels instead.
#pragma once

#include <functional>

#include "kernels/cuda/queue.hpp"
#include "kernels/cuda/stream_context.hpp"

namespace troupe::cuda {

void run_packed(const Queue& queue, StreamContext& context, const kernel::PackedMatmul& call,
                const std::function<void(const kernel::Matmul&)>& multiply);
void run_packed(const Queue& queue, StreamContext& context, const kernel::GroupedMatmul& call,
                const std::function<void(const kernel::GroupedMatmul&)>& multiply);

}  // namespace troupe::cuda
