// Copies parts of operands to and from f32 working memory, laid out as a matmul reads it fastest.
#pragma once

#include "core/view.hpp"

namespace troupe::cpu {

// An odd number of cache lines, which spreads a column over all of a cache's sets.
constexpr int64_t staged_stride(int64_t cols) { return (ceil_div(cols, 16) | 1) * 16; }

// If the view is `transposed`, the box is one of its transpose.
constexpr View box_of(const View& view, Box box, bool transposed = false) {
  return transposed ? view.row_range(box.cols).col_range(box.rows)
                    : view.row_range(box.rows).col_range(box.cols);
}

// Returns the part or its transpose in f32, with a staged stride. It runs on the calling thread.
View stage(const View& part, bool transpose, float* memory);

// to = from, converting among f32, bf16 and f16. It runs on the calling thread.
void copy_matrix(const View& from, const View& to);

}  // namespace troupe::cpu
