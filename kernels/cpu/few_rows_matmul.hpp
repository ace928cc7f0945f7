// The matmul of a few rows by a transposed matrix, as sampling multiplies its tokens by each weight. A
// library would first copy the weights, and wait for memory while it does. This reads them once, where they
// lie, and fetches the next ones while it multiplies. A row's result does not depend on the other rows.
#pragma once

#include "core/cpu/thread_pool.hpp"
#include "kernels/dense.hpp"

namespace troupe::cpu {

// Both take one matmul, not a batch.
bool has_few_rows(const kernel::Matmul& call);
void multiply_few_rows(ThreadPool& pool, const kernel::Matmul& call);

}  // namespace troupe::cpu
