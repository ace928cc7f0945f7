// One thread's matmul by oneDNN: directly in bf16 where the processor can, and else staged for sgemm.
#pragma once

#include "kernels/dense.hpp"

namespace troupe::cpu {

// Both take one matmul with some depth, an f32 c and no bias.
int64_t serial_scratch_floats(const kernel::Matmul& part);
void multiply_serially(const kernel::Matmul& part, float* scratch);

}  // namespace troupe::cpu
