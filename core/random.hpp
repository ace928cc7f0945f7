// Counter-based random numbers: a value depends on its key alone, never on who draws it or when.
#pragma once

#include <cstdint>

namespace troupe {

class RandomKey {
 public:
  constexpr explicit RandomKey(uint64_t seed) : state(mix(seed)) {}

  // The key of one coordinate below this key, as in key[step][row][element].
  constexpr RandomKey operator[](uint64_t coordinate) const { return RandomKey(state ^ mix(~coordinate)); }

  constexpr int64_t below(int64_t limit) const {
    return static_cast<int64_t>(state % static_cast<uint64_t>(limit));
  }

  constexpr uint32_t bits() const { return static_cast<uint32_t>(state >> 32); }

  // In [0, 1).
  constexpr double uniform() const { return static_cast<double>(state >> 11) * 0x1p-53; }

  double normal() const;

  uint64_t state;

 private:
  // SplitMix64's output function.
  static constexpr uint64_t mix(uint64_t x) {
    x += 0x9e3779b97f4a7c15;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }
};

}  // namespace troupe
