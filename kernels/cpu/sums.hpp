// Sums of rows that other bodies build on.
#pragma once

#include <functional>
#include <initializer_list>

#include "core/cpu/thread_pool.hpp"
#include "core/view.hpp"

namespace troupe::cpu {

// sum += input, on the calling thread. The sum has the input's type, or is f32 for a half type.
void add_matrix(const View& input, const View& sum);

// Calls `body` with each block of a [rows, cols] matrix and a zeroed row as wide as the `sums` side by side,
// then adds those rows to them in order. They lie in the calling thread's scratch, so `body` must not ask for
// any. If the sums are absent, the row is null.
void sum_over_row_blocks(ThreadPool& pool, int64_t rows, int64_t cols, std::initializer_list<View> sums,
                         const std::function<void(Range, float*)>& body);

}  // namespace troupe::cpu
