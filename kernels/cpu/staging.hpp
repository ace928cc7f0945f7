// Copies parts of operands to and from f32 working memory, laid out as a matrix product reads it fastest.
#pragma once

#include "core/view.hpp"

namespace troupe::cpu {

// An odd number of cache lines, which spreads a column over all of a cache's sets.
constexpr int64_t staged_stride(int64_t cols) { return (ceil_div(cols, 16) | 1) * 16; }

// Returns the part or its transpose in f32, with a staged stride. It runs on the calling thread.
View stage(const View& part, bool transpose, float* memory);

// to = from, converting among f32, bf16 and f16. It runs on the calling thread.
void copy_matrix(const View& from, const View& to);

}  // namespace troupe::cpu
