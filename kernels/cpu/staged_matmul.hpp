// One thread's matmul by oneDNN's sgemm, with the operands copied where that helps.
#pragma once

#include "kernels/dense.hpp"

namespace troupe::cpu {

// Both take a call with some depth, an f32 c and no bias.
int64_t staged_scratch_floats(const kernel::Matmul& call);
void multiply_staged(const kernel::Matmul& call, float* scratch);

}  // namespace troupe::cpu
