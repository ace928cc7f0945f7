// The exponential that softmax and gating use.
#pragma once

#include <cfloat>

namespace troupe::cuda {

// Where a search for the largest score starts. It is finite, so that scores of minus infinity weigh zero.
constexpr float lowest_score = -FLT_MAX;

// Half the instructions of expf, which would bound the 16-bit kernels before memory does. The relative error
// is about |x| · 2^-23, so it is large only where the result hardly counts.
__device__ __forceinline__ float exponential(float x) { return exp2f(x * 1.4426950408889634F); }

}  // namespace troupe::cuda
