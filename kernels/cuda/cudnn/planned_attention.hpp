// Owns one stream's cuDNN plans and the scratch memory that they share, and picks a plan for each call.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "kernels/cuda/cudnn/library.hpp"
#include "kernels/cuda/fused_attention.hpp"

namespace troupe::cuda::cudnn {

// Called at most once, for the first call that cuDNN might take. Throws Refusal.
using OpenPlanner = std::function<std::unique_ptr<Planner>()>;

// The planner must enqueue on `stream`.
std::unique_ptr<FusedAttention> make_planned_attention(Device& device, int architecture, cudaStream_t stream,
                                                       OpenPlanner open_planner,
                                                       std::function<void(const std::string&)> note);

}  // namespace troupe::cuda::cudnn
