// The two ways to run a grouped matmul.
#pragma once

#include "kernels/cuda/gpu_traits.hpp"
#include "kernels/cuda/queue.hpp"
#include "kernels/experts.hpp"

namespace troupe::cuda::experts {

// For a half type that the GPU's tensor cores take, and operands whose rows all start and end on 16 bytes.
void run_on_tensor_cores(const Queue& queue, const GpuTraits& gpu, const kernel::GroupedMatmul& call);
void run_on_tensor_cores(const Queue& queue, const GpuTraits& gpu, const kernel::GroupedWeightGradient& call);

// For any type, stride and alignment.
void run_plainly(const Queue& queue, const kernel::GroupedMatmul& call);
void run_plainly(const Queue& queue, const kernel::GroupedWeightGradient& call);

// For a weight gradient without any slots, which those do not take.
void zero_gradient(const Queue& queue, const View& gradient);

}  // namespace troupe::cuda::experts
