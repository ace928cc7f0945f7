// One thread's matmul in the operands' own type, by oneDNN's matmul. For bf16 that uses AVX-512's or
// AMX's instructions, which also sum in f32.
#pragma once

#include "kernels/dense.hpp"

namespace troupe::cpu {

// Whether the processor has those instructions, and oneDNN a fast kernel that gives the right sums with them.
// ONEDNN_MAX_CPU_ISA=AVX512_CORE makes this false.
bool multiplies_bf16();

// Whether every form of matmul in this type has a fast kernel, and comes out right in a small trial.
bool passes_trial(DType dtype);

// Takes a call with an f32 c and no bias. No side may be 1, since oneDNN tells a transpose by its strides.
void multiply_directly(const kernel::Matmul& call);

}  // namespace troupe::cpu
