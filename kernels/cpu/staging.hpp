// Copies a part of an operand into working memory, laid out as a matrix product reads it fastest.
#pragma once

#include "core/view.hpp"

namespace troupe::cpu {

// An odd number of cache lines, which spreads a column over all of a cache's sets.
constexpr int64_t staged_stride(int64_t cols) { return (ceil_div(cols, 16) | 1) * 16; }

// Returns the part or its transpose in f32, with a staged stride. It runs on the calling thread.
View stage(const View& part, bool transpose, float* memory);

}  // namespace troupe::cpu
