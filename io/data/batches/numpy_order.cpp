#include "io/data/batches/numpy_order.hpp"

#include <array>
#include <bit>
#include <numeric>
#include <optional>
#include <utility>

namespace troupe {
namespace {

// NumPy's SeedSequence spreads a seed over a pool of four words, and draws the generator's state from that.
std::array<uint64_t, 4> spread_seed(uint32_t seed) {
  const auto hasher = [](uint32_t constant, uint32_t factor) {
    return [constant, factor](uint32_t word) mutable {
      word ^= constant;
      word *= constant *= factor;
      return word ^ word >> 16;
    };
  };
  auto stir = hasher(0x43b0d7e5, 0x931e8875);
  std::array<uint32_t, 4> pool{stir(seed), stir(0), stir(0), stir(0)};
  for (const uint32_t& from : pool) {
    for (uint32_t& to : pool) {
      if (&to == &from) continue;
      to = 0xca01f9dd * to - 0x4973f715 * stir(from);
      to ^= to >> 16;
    }
  }
  auto draw = hasher(0x8b51f9dd, 0x58f38ded);
  std::array<uint64_t, 4> state{};
  for (size_t half = 0; half < 8; ++half)
    state[half / 2] |= uint64_t{draw(pool[half % 4])} << (half % 2 * 32);
  return state;
}

// PCG XSL RR 128/64, of whose outputs NumPy takes the low half first.
class Pcg64 {
 public:
  explicit Pcg64(const std::array<uint64_t, 4>& seed)
      : increment_(joined(seed[2], seed[3]) << 1 | 1), state_(increment_ + joined(seed[0], seed[1])) {
    step();
  }

  uint32_t next() {
    if (spare_) return *std::exchange(spare_, std::nullopt);
    step();
    const uint64_t word =
        std::rotr(static_cast<uint64_t>(state_ >> 64 ^ state_), static_cast<int>(state_ >> 122));
    spare_ = static_cast<uint32_t>(word >> 32);
    return static_cast<uint32_t>(word);
  }

 private:
  static __uint128_t joined(uint64_t high, uint64_t low) { return __uint128_t{high} << 64 | low; }
  void step() { state_ = state_ * joined(0x2360ed051fc65da4, 0x4385df649fccf645) + increment_; }

  __uint128_t increment_;
  __uint128_t state_;
  std::optional<uint32_t> spare_;
};

}  // namespace

std::vector<int64_t> numpy_permutation(int64_t size, uint32_t seed) {
  std::vector<int64_t> order(size);
  std::iota(order.begin(), order.end(), 0);
  Pcg64 generator(spread_seed(seed));
  for (int64_t last = size - 1; last > 0; --last) {
    const uint64_t mask = std::bit_ceil(static_cast<uint64_t>(last) + 1) - 1;
    int64_t chosen = last + 1;
    while (chosen > last) chosen = static_cast<int64_t>(generator.next() & mask);
    std::swap(order[last], order[chosen]);
  }
  return order;
}

}  // namespace troupe
