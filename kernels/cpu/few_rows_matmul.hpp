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

// Every instruction set's step along the depth divides this.
constexpr int64_t dot_step = 32;

// Returns `a` in f32, padded with zeros to whole steps, and with the staged stride of that width.
View padded_copy(const View& a, float* memory);

// c += a · the transpose of b, on the calling thread. The rows of a are as padded_copy gives them, and those
// of c are f32 and have room for whole fours of columns.
void add_dot_products(const View& a, const View& b, const View& c);

}  // namespace troupe::cpu
