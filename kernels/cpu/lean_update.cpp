// Updates with 8-bit moments or without masters, and sums of gradients in bf16. The work goes tile by tile: a
// tile lies in one segment, and its random words and decoded moments stay in the nearest cache.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/lean_update.cpp"
#include <hwy/foreach_target.h>

#include <array>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/dropout-inl.hpp"
#include "kernels/cpu/moment_codes.hpp"
#include "kernels/cpu/staging.hpp"
#include "kernels/cpu/tasks.hpp"
#include "kernels/cpu/update-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

using kernel::RandomBits;
using kernel::Segment;

constexpr int64_t tile_size = 1024;

// A row's last vector may reach past the tile.
using TileWords = std::array<uint32_t, tile_size + lanes>;

struct Tile {
  const Segment& segment;
  int64_t element = 0;  // The first, in the unit.
  Range cols;           // In the call's operands.
};

// The longest tile at the start of `cols`.
Tile tile_at(const kernel::Segments& segments, Range cols) {
  const int64_t element = segments.first + cols.begin;
  const Segment& segment = segments.holding(element);
  const int64_t size = std::min({tile_size, cols.size(), segment.elements.end - element});
  return {segment, element, {cols.begin, cols.begin + size}};
}

// As RandomBits::scramble.
HWY_INLINE States scrambled(States words) {
  words = hn::Mul(hn::Xor(words, hn::ShiftRight<16>(words)), hn::Set(Words(), RandomBits::first_factor));
  words = hn::Mul(hn::Xor(words, hn::ShiftRight<13>(words)), hn::Set(Words(), RandomBits::second_factor));
  return hn::Xor(words, hn::ShiftRight<16>(words));
}

void draw_words(const Tile& tile, RandomBits bits, TileWords& words) {
  for (int64_t done = 0; done < tile.cols.size();) {
    const int64_t end = done + std::min(tile.segment.run_from(tile.element + done), tile.cols.size() - done);
    States states = along(bits.from(tile.segment.place_of(tile.element + done)));
    for (; done < end; done += lanes, states = advanced(states, lanes))
      hn::StoreU(scrambled(states), Words(), words.data() + done);
    done = end;
  }
}

// These three are as in kernel::RoundingNoise.
HWY_INLINE States value_noise(States words) { return hn::And(words, hn::Set(Words(), 0xffff)); }
HWY_INLINE States first_moment_noise(States words) { return hn::ShiftRight<16>(words); }
HWY_INLINE States second_moment_noise(States words) {
  return hn::ShiftRight<16>(hn::Mul(words, hn::Set(Words(), RandomBits::step)));
}

HWY_INLINE void store_rounded(Vector vector, States /*noise*/, float* to, int64_t left) {
  store(vector, to, left);
}

HWY_INLINE void store_rounded(Vector vector, States noise, Bf16* to, int64_t left) {
  const auto bits = hn::ShiftRight<16>(hn::Add(hn::BitCast(Words(), with_plain_nans(vector)), noise));
  Bf16 padded[lanes];
  hn::StoreU(hn::DemoteTo(HalfWords(), hn::BitCast(hn::RebindToSigned<Floats>(), bits)), HalfWords(),
             reinterpret_cast<uint16_t*>(HWY_LIKELY(left >= lanes) ? to : padded));
  if (HWY_UNLIKELY(left < lanes)) std::copy_n(padded, left, to);
}

void add_rounded(const kernel::RoundedAdd& call, Range part) {
  TileWords words{};
  const bool replaces = call.replaces;
  while (!part.empty()) {
    const Tile tile = tile_at(call.segments, part);
    draw_words(tile, kernel::random_bits(call.key, tile.segment.tensor), words);
    const float* input = call.input.as<float>() + tile.cols.begin;
    Bf16* sum = call.sum.as<Bf16>() + tile.cols.begin;
    for (int64_t i = 0, left = tile.cols.size(); left > 0; i += lanes, left -= lanes) {
      const Vector term = load(input + i, left);
      store_rounded(replaces ? term : hn::Add(load(sum + i, left), term),
                    value_noise(hn::LoadU(Words(), words.data() + i)), sum + i, left);
    }
    part.begin = tile.cols.end;
  }
}

template <class T>
void descend(const kernel::UpdateTarget& target, kernel::StepFactors step, Range cols,
             const TileWords& words) {
  T* weights = target.weights.as<T>() + cols.begin;
  const T* gradients = target.gradient.as<T>() + cols.begin;
  for (int64_t i = 0, left = cols.size(); left > 0; i += lanes, left -= lanes) {
    store_rounded(after_sgd(step, load(weights + i, left), load(gradients + i, left)),
                  value_noise(hn::LoadU(Words(), words.data() + i)), weights + i, left);
  }
}

// The moments start with the tile's.
template <class T, class Stored>
void adapt(const kernel::UpdateTarget& target, kernel::AdamFactors adam, kernel::StepFactors step, Range cols,
           const TileWords& words, Stored* first_moments, Stored* second_moments) {
  T* weights = target.weights.as<T>() + cols.begin;
  const T* gradients = target.gradient.as<T>() + cols.begin;
  for (int64_t i = 0, left = cols.size(); left > 0; i += lanes, left -= lanes) {
    Vector first = load(first_moments + i, left);
    Vector second = load(second_moments + i, left);
    const Vector weight =
        after_adamw(adam, step, load(weights + i, left), load(gradients + i, left), first, second);
    const States drawn = hn::LoadU(Words(), words.data() + i);
    store_rounded(weight, value_noise(drawn), weights + i, left);
    store_rounded(first, first_moment_noise(drawn), first_moments + i, left);
    store_rounded(second, second_moment_noise(drawn), second_moments + i, left);
  }
}

CodedBlocks blocks_of(const kernel::Moment& moment, const Tile& tile, bool is_signed) {
  return {moment.codes.as<uint8_t>() + tile.segment.moment_of(tile.element),
          moment.scales.as<float>() + tile.segment.scale_of(tile.element), tile.segment.block_bits,
          is_signed};
}

template <class T>
void update_as(const kernel::LeanUpdate& call, Range part, double weight_decay) {
  const kernel::UpdateTarget& target = call.target;
  const kernel::StepFactors step(*target.state, weight_decay);
  const kernel::AdamFactors adam(*target.state, call.beta1, call.beta2, call.epsilon);
  HWY_ALIGN TileWords words{};
  HWY_ALIGN std::array<float, tile_size> first{};
  HWY_ALIGN std::array<float, tile_size> second{};
  while (!part.empty()) {
    const Tile tile = tile_at(call.segments, part);
    if constexpr (std::is_same_v<T, Bf16>)
      draw_words(tile, kernel::random_bits(call.key, tile.segment.tensor, target.state->updates), words);
    if (!call.has_moments()) {
      descend<T>(target, step, tile.cols, words);
    } else if (tile.segment.block_bits == 0) {
      const int64_t start = tile.segment.moment_of(tile.element);
      adapt<T>(target, adam, step, tile.cols, words, call.first.plain.as<T>() + start,
               call.second.plain.as<T>() + start);
    } else {
      const size_t size = tile.cols.size();
      decode_moments(blocks_of(call.first, tile, true), {first.data(), size});
      decode_moments(blocks_of(call.second, tile, false), {second.data(), size});
      adapt<T>(target, adam, step, tile.cols, words, first.data(), second.data());
      encode_moments({first.data(), size}, blocks_of(call.first, tile, true));
      encode_moments({second.data(), size}, blocks_of(call.second, tile, false));
    }
    part.begin = tile.cols.end;
  }
}

void update_lean(const kernel::LeanUpdate& call, Range part, double weight_decay) {
  if (part.empty()) return;
  (call.target.weights.dtype == DType::f32 ? update_as<float> : update_as<Bf16>)(call, part, weight_decay);
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(add_rounded);
HWY_EXPORT(update_lean);

namespace {

// No part starts inside a block.
void for_each_part(ThreadPool& pool, int64_t cols, const std::function<void(Range)>& body) {
  const Partition parts{cols, ceil_div(cols, 1 << 16), 1 << kernel::Segment::most_block_bits};
  for_each_task(pool, parts.parts, [&](int64_t part) { body(parts[part]); });
}

}  // namespace

void run(ThreadPool& pool, const kernel::RoundedAdd& call) {
  for_each_part(pool, call.sum.cols, [&](Range part) { HWY_DYNAMIC_DISPATCH(add_rounded)(call, part); });
}

void run(ThreadPool& pool, const kernel::LeanUpdate& call) {
  const kernel::UpdateTarget& target = call.target;
  if (target.state->skip != 0) return;
  for_each_part(pool, target.weights.cols, [&](Range part) {
    const Range decayed = target.decayed.within(part);
    HWY_DYNAMIC_DISPATCH(update_lean)(call, {part.begin, decayed.begin}, 0);
    HWY_DYNAMIC_DISPATCH(update_lean)(call, decayed, target.weight_decay);
    HWY_DYNAMIC_DISPATCH(update_lean)(call, {decayed.end, part.end}, 0);
    if (target.working.present()) copy_matrix(target.weights.col_range(part), target.working.col_range(part));
  });
}

}  // namespace troupe::cpu
#endif
