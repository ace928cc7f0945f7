// Vectorised readers of packed weights. They run on the calling thread.
#pragma once

#include "kernels/packed.hpp"

namespace troupe::cpu {

// The readers are fastest on runs of columns that start and end on multiples of this.
constexpr int64_t packed_grain = 32;

// A box of a packed matrix, as it is stored.
struct PackedBox {
  kernel::PackedFormat format;
  View rows;  // Whole packed rows.
  Range cols;

  // The bytes that hold the box's codes.
  constexpr View codes() const {
    return rows.col_range(format.codes == kernel::Codes::int8 ? cols : Range{cols.begin / 2, cols.end / 2});
  }
};

// If the matrix is `transposed`, the box is one of its transpose.
constexpr PackedBox box_of(const PackedBox& matrix, Box box, bool transposed) {
  if (transposed) box = {box.cols, box.rows};
  return {matrix.format, matrix.rows.row_range(box.rows), box.cols.shifted(matrix.cols.begin)};
}

// `to` has the box's shape, and is f32, bf16 or f16.
void decode(const PackedBox& weights, const View& to);

// Up to so many rows of input, each weight is used so seldom that it is not worth staging.
constexpr int64_t most_dot_rows = 4;

// sums = input · weightsᵀ, or sums += that. The weights are rounded to the input's type, and the sums are
// f32.
void dot_with_rows(const View& input, const PackedBox& weights, const View& sums, bool accumulate);

}  // namespace troupe::cpu
