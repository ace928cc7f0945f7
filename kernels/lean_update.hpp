// The kernels of lean optimizer state: moments in 8 bits, and bf16 that is rounded stochastically. Both
// depend on where an element lies in its whole tensor, which a table of segments tells them.
#pragma once

#include "kernels/update.hpp"

namespace troupe::kernel {

// Consecutive elements of a unit that hold a box of one tensor, row after row, and any padding after it.
struct Segment {
  // A block of 8-bit moments has from 8 to 64 elements.
  static constexpr int least_block_bits = 3;
  static constexpr int most_block_bits = 6;

  Range elements;
  int64_t corner = 0;  // The first element's place, which is its index in the flattened tensor.
  int64_t width = 1;
  int64_t gap = 0;      // The tensor's columns that the box lacks.
  uint32_t tensor = 0;  // A hash of the name.
  // If not zero, the moments are codes, and 2^block_bits of them share a scale. The segment then starts and
  // ends at multiples of that.
  int32_t block_bits = 0;
  // Where the first element's moment lies among the codes or the plain ones, and its scale among the scales.
  // They are negative if the segment starts before the elements that have moments. Neighbouring segments of
  // plain moments have neighbouring moments.
  int64_t first_moment = 0;
  int64_t first_scale = 0;

  constexpr int64_t place_of(int64_t element) const {
    const int64_t index = element - elements.begin;
    return corner + index + (gap == 0 ? 0 : index / width * gap);
  }

  // How many elements, from this one on, have consecutive places.
  constexpr int64_t run_from(int64_t element) const {
    const int64_t left = elements.end - element;
    return gap == 0 ? left : std::min(left, width - (element - elements.begin) % width);
  }

  constexpr int64_t moment_of(int64_t element) const { return first_moment + (element - elements.begin); }
  constexpr int64_t scale_of(int64_t element) const {
    return first_scale + ((element - elements.begin) >> block_bits);
  }
};

// A table in device memory. Its segments ascend, and cover a call's elements without a hole.
struct Segments {
  const Segment* table = nullptr;
  int64_t count = 0;
  int64_t first = 0;  // The element of the unit at which the call's operands start.

  constexpr const Segment& holding(int64_t element) const {
    Range candidates{0, count};
    while (candidates.size() > 1) {
      const int64_t middle = candidates.begin + candidates.size() / 2;
      candidates = table[middle].elements.begin <= element ? Range{middle, candidates.end}
                                                           : Range{candidates.begin, middle};
    }
    return table[candidates.begin];
  }
};

// sum += input, or sum = input, rounded stochastically by the word random_bits(key, tensor)[place].
struct RoundedAdd {
  static constexpr const char* name = "rounded add";
  Segments segments;
  int32_t key = 0;
  View input;  // One row of f32.
  View sum;    // One row of bf16.
  bool replaces = false;
};

// One of AdamW's two moments, for the elements of a call. Each part is one row, and may be empty.
struct Moment {
  View plain;   // In the weights' type.
  View codes;   // u8, as in kernels/moment_codes.hpp.
  View scales;  // f32
};

// As AdamW, or as Sgd if there are no moments. The weights and their gradient may also be bf16. The weights
// and plain moments are then rounded stochastically, by the word random_bits(key, tensor, updates)[place].
// Neither the operands nor the decayed elements start or end inside a block.
struct LeanUpdate {
  static constexpr const char* name = "lean update";
  UpdateTarget target;
  Segments segments;
  int32_t key = 0;
  Moment first;
  Moment second;
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;

  constexpr bool has_moments() const { return first.plain.cols + first.codes.cols > 0; }
};

}  // namespace troupe::kernel
