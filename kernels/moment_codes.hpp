// AdamW's moments in 8 bits. A moment is its code's value times its block's scale, and the values are those
// of bitsandbytes' dynamic books: the signed one for the first moment, and the unsigned one for the second.
//
// A block's scale is its element of the largest magnitude, with its sign; of two, the positive one. So that
// element has the code for 1, and encoding a decoded block gives the same codes and scale again. The others
// take the nearest code, except that a second moment above zero never takes the code for zero: it divides.
#pragma once

#include "kernels/code_books.hpp"

namespace troupe::kernel {

// As dynamic_book, with 0 at code 0, no negative values and twice the steps in each decade.
inline constexpr DynamicBook unsigned_book = [] {
  DynamicBook book{};
  double decade = 1e-6;
  for (int steps = 2; steps < 256; steps *= 2, decade *= 10) {
    for (int index = 0; index < steps; ++index)
      book[steps + index - 1] = static_cast<float>(decade * (0.1 + 0.9 * (index + 0.5) / steps));
  }
  book[255] = 1;
  return book;
}();

TROUPE_HOST_DEVICE inline float unsigned_value(uint8_t code) {
  static constexpr DynamicBook book = unsigned_book;
  return book[code];
}

// A block whose scale would be smaller is all zeros, so no decoded moment is a denormal number.
inline constexpr float least_moment_scale = 0x1p-100F;

// Finds a code without a search. Number a book's positive values so that each decade's first has a power of
// two as its rank. The rank of the step in which a magnitude lies is then the whole part of a concave curve,
// which is the least of one line for each decade.
struct RankCurve {
  static constexpr int decades = 7;
  // Each decade's steps are so many times as wide as those of the one before.
  static constexpr float widening = 5;
  // So this share of a decade's first step is nearer to the last value of the one before,
  static constexpr float overhang = 1 / widening;
  // and this share of the very last step is nearer to 1.
  static constexpr float last_overhang = 0.25F;

  constexpr explicit RankCurve(bool is_signed) : first_rank(is_signed ? 1 : 2) {}

  // The first decade's line. Each later one has a fifth of the slope and twice the intercept.
  constexpr float slope() const { return first_rank * 1e6F / 0.9F; }
  constexpr float intercept() const { return first_rank * 8 / 9; }
  constexpr float rank_of_one() const { return first_rank * 128; }

  float first_rank;
};

// The signed book's code for zero. A value's code lies above or below it by its rank.
inline constexpr int signed_zero_code = 127;

}  // namespace troupe::kernel
