// Which element of a matrix each lane holds, for the tensor cores' instructions. fragments_test.cpp compares
// these with CuTe's.
#pragma once

namespace troupe::shim {

struct Element {
  int row = 0;
  int col = 0;

  bool operator==(const Element&) const = default;
};

// mma computes c[16, 8] += a[16, k] · b[k, 8], where k is 8 or 16. `index` counts a lane's elements, two of
// which share a register in a and b. A depth of 8 has the first half of each.
constexpr Element element_of_a(int lane, int index) {
  return {lane / 4 + index / 2 % 2 * 8, lane % 4 * 2 + index % 2 + index / 4 * 8};
}
constexpr Element element_of_b(int lane, int index) {
  return {lane % 4 * 2 + index % 2 + index / 2 * 8, lane / 4};
}
constexpr Element element_of_c(int lane, int index) {
  return {lane / 4 + index / 2 * 8, lane % 4 * 2 + index % 2};
}

// What ldmatrix.x4 gives a lane. The row is the lane that gave its address, and has eight columns.
constexpr Element element_loaded(int lane, int index, bool transposed) {
  const int first_row = index / 2 * 8;
  const int pair = lane % 4 * 2 + index % 2;
  return transposed ? Element{first_row + pair, lane / 4} : Element{first_row + lane / 4, pair};
}

}  // namespace troupe::shim
