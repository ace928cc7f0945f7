// One thread's large matmul, in blocks that stay in the core's own cache. Unlike a library's, it fetches the
// next block while it multiplies, and copies only b and a transposed a. An element's bits depend on the
// depth alone, not on the tile around it.
#pragma once

#include "kernels/dense.hpp"

namespace troupe::cpu {

// Whether a c of that shape is large enough, and this is the faster way on this processor.
bool suits_blocks(int64_t rows, int64_t cols);

// Both take a call with some depth, an f32 c and no bias. The scale is left to the caller.
int64_t blocked_scratch_floats(const kernel::Matmul& call);
void multiply_blocked(const kernel::Matmul& call, float* scratch);

}  // namespace troupe::cpu
