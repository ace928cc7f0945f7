// What each kernel asks of its operands. Every back end checks it on the host, before the body, so a body
// gets only calls that have work and whose operands fit together.
#pragma once

#include "kernels/kernels.hpp"

namespace troupe::kernel {

// False for a call that would change nothing. Asserts that any other is sound. It reads no operand.
bool has_work(const KernelCall& call);

// Whether every row, and every head in it, starts and ends on a multiple of 16 bytes. Tensor cores run at
// their full rate only then.
bool has_aligned_rows(const Matmul& call);
bool has_aligned_rows(const Attention& call);
bool has_aligned_rows(const AttentionBackward& call);

}  // namespace troupe::kernel
