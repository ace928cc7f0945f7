// The hash behind dropout and stochastic rounding. Every back end draws from this one definition, so their
// choices are identical.
#pragma once

#include <cstdint>

#include "kernels/noise.hpp"

namespace troupe::kernel {

// An endless row of random words, any of which costs two multiplications. Coordinates count modulo 2^32.
struct RandomBits {
  static constexpr uint32_t step = 0x9e3779b9;  // 2^32 divided by the golden ratio.
  static constexpr uint32_t first_factor = 0x85ebca6b;
  static constexpr uint32_t second_factor = 0xc2b2ae35;

  // MurmurHash3's finaliser: one-to-one, and each bit going in flips each bit coming out half the time.
  static constexpr uint32_t scramble(uint32_t word) {
    word = (word ^ word >> 16) * first_factor;
    word = (word ^ word >> 13) * second_factor;
    return word ^ word >> 16;
  }

  // The same row with `first`, which may be negative, as its coordinate 0.
  constexpr RandomBits from(int64_t first) const { return {state + static_cast<uint32_t>(first) * step}; }
  constexpr uint32_t operator[](int64_t coordinate) const { return scramble(from(coordinate).state); }

  uint32_t state = 0;
};

// The row of one token at one site. A site without heads has only head 0.
constexpr RandomBits random_bits(int32_t key, uint32_t site, int64_t head = 0) {
  const RandomBits sites{RandomBits::scramble(static_cast<uint32_t>(key) + RandomBits::step)};
  const RandomBits heads{sites[site]};
  return {heads[head]};
}

// Turns a dropout rate and a random word into the decision to drop.
struct Dropout {
  constexpr explicit Dropout(float rate)
      : threshold(static_cast<uint32_t>(rate * 0x1p32F)), boost(1 / (1 - rate)) {}

  constexpr bool drops(uint32_t word) const { return word < threshold; }

  uint32_t threshold;
  float boost;  // The scale of the elements that are kept.
};

// One random word rounds a value and both of its moments. Each of these is uniform in [0, 2^16).
struct RoundingNoise {
  static constexpr uint32_t value(uint32_t word) { return word & 0xffff; }
  static constexpr uint32_t first_moment(uint32_t word) { return word >> 16; }
  static constexpr uint32_t second_moment(uint32_t word) { return word * RandomBits::step >> 16; }
};

// From an f32's bits to those of one of the two nearest bf16s, whose mean over all noise is that f32.
constexpr uint32_t rounded_to_bf16(uint32_t bits, uint32_t noise) {
  const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
  return is_nan ? 0x7fc0 : (bits + noise) >> 16;
}

}  // namespace troupe::kernel
