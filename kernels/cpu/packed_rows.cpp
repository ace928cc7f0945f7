#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/packed_rows.cpp"
#include <hwy/foreach_target.h>

#include <bit>
#include <cstring>
#include <type_traits>

#include "kernels/code_books.hpp"
#include "kernels/cpu/packed_rows.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

// A step decodes four vectors. They have at most 8 lanes, so that its codes fit one block of a byte shuffle.
using Weights = hn::CappedTag<float, 8>;
using WeightVector = hn::Vec<Weights>;
constexpr int64_t weight_lanes = hn::MaxLanes(Weights());
constexpr int64_t step_cols = 4 * weight_lanes;
static_assert(packed_grain % step_cols == 0);

// A row is read in pieces that stay in the first-level cache.
constexpr int64_t piece_cols = 2048;

// Takes decoded weights into memory. Columns count from the start of the piece.
struct Writer {
  HWY_INLINE void take(int /*vector*/, int64_t col, WeightVector weights) const {
    hn::StoreU(weights, Weights(), to + col);
  }
  HWY_INLINE void take_one(int64_t col, float weight) const { to[col] = weight; }

  float* to;
};

HWY_INLINE WeightVector add_products(const float* input, WeightVector weights, WeightVector sums) {
  return hn::MulAdd(weights, hn::LoadU(Weights(), input), sums);
}

// The weights are rounded where they are. A NaN, which that could spoil, is left alone.
HWY_INLINE WeightVector add_products(const Bf16* input, WeightVector weights, WeightVector sums) {
  const hn::RebindToUnsigned<Weights> words;
  const auto bits = hn::BitCast(words, weights);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
  const auto nearest =
      hn::And(hn::Add(hn::Add(bits, hn::Set(words, 0x7fff)), odd), hn::Set(words, 0xffff0000));
  const auto halves = hn::LoadU(hn::Rebind<uint16_t, Weights>(), reinterpret_cast<const uint16_t*>(input));
  return hn::MulAdd(hn::IfThenElse(hn::Eq(weights, weights), hn::BitCast(Weights(), nearest), weights),
                    hn::BitCast(Weights(), hn::ShiftLeft<16>(hn::PromoteTo(words, halves))), sums);
}

HWY_INLINE float product_of(float input, float weight) { return input * weight; }
HWY_INLINE float product_of(Bf16 input, float weight) {
  return from_bf16(static_cast<uint16_t>(input)) * from_bf16(to_bf16(weight));
}

// Takes decoded weights into a dot product with f32 or bf16. Each vector of a step has a sum of its own.
template <class T>
class DotProduct {
 public:
  HWY_INLINE explicit DotProduct(const T* input)
      : input_(input),
        sums_{hn::Zero(Weights()), hn::Zero(Weights()), hn::Zero(Weights()), hn::Zero(Weights())} {}

  HWY_INLINE void take(int vector, int64_t col, WeightVector weights) {
    sums_[vector] = add_products(input_ + col, weights, sums_[vector]);
  }
  HWY_INLINE void take_one(int64_t col, float weight) { rest_ += product_of(input_[col], weight); }

  HWY_INLINE float total() const {
    const WeightVector all = hn::Add(hn::Add(sums_[0], sums_[1]), hn::Add(sums_[2], sums_[3]));
    return hn::GetLane(hn::SumOfLanes(Weights(), all)) + rest_;
  }

 private:
  const T* input_;
  WeightVector sums_[4];
  float rest_ = 0;
};

// Gives weight_at's bits. Groups that are narrower than a vector, and the end of a piece, go one by one.
class RowReader {
 public:
  explicit RowReader(const kernel::PackedFormat& format) : format_(format) {
    for (int code = 0; format.codes != kernel::Codes::int8 && code < 16; ++code) {
      const auto bits = std::bit_cast<uint32_t>(kernel::code_value(format.codes, code));
      for (int byte = 0; byte < 4; ++byte) planes_[byte][code] = static_cast<uint8_t>(bits >> 8 * byte);
    }
    // Widening works within each block of 16 bytes, and deals its quarters to the four vectors.
    for (int64_t byte = 0; byte < step_cols; ++byte) {
      const int64_t col = byte % 16 / 4 * weight_lanes + byte / 16 * 4 + byte % 4;
      order_[byte] = static_cast<uint8_t>(byte % 2 == 0 ? col / 2 : 0x80);
    }
  }

  template <class Taker>
  HWY_INLINE void read(const uint8_t* row, Range piece, Taker& taker) const {
    int64_t done = 0;
#if HWY_TARGET != HWY_SCALAR
    const Range steps{piece.begin, piece.end - piece.size() % step_cols};
    if (format_.codes == kernel::Codes::int8) {
      read_bytes(row, steps, taker);
      done = steps.size();
    } else if (format_.group >= weight_lanes && piece.begin % weight_lanes == 0) {
      read_nibbles(row, steps, taker);
      done = steps.size();
    }
#endif
    for (; done < piece.size(); ++done)
      taker.take_one(done, kernel::weight_at(format_, row, piece.begin + done));
  }

 private:
#if HWY_TARGET != HWY_SCALAR
  template <class Taker>
  HWY_INLINE void read_bytes(const uint8_t* row, Range steps, Taker& taker) const {
    const auto* codes = reinterpret_cast<const int8_t*>(row) + steps.begin;
    const WeightVector scale = hn::Set(Weights(), kernel::scale_of(format_, row, 0));
    for (int64_t first = 0; first < steps.size(); first += step_cols) {
#pragma GCC unroll 4
      for (int vector = 0; vector < 4; ++vector) {
        const int64_t col = first + vector * weight_lanes;
        const auto whole = hn::PromoteTo(hn::RebindToSigned<Weights>(),
                                         hn::LoadU(hn::Rebind<int8_t, Weights>(), codes + col));
        const WeightVector scaled = hn::Mul(hn::ConvertTo(Weights(), whole), scale);
        taker.take(vector, col, hn::Mul(scaled, hn::Set(Weights(), kernel::int8_step)));
      }
    }
  }

  // Each of an f32's four bytes is looked up by a byte shuffle, which every instruction set does quickly.
  template <class Taker>
  HWY_INLINE void read_nibbles(const uint8_t* row, Range steps, Taker& taker) const {
    const hn::Repartition<uint8_t, Weights> bytes;
    const hn::Repartition<uint16_t, Weights> pairs;
    const int shift = std::countr_zero(static_cast<uint32_t>(format_.group));
    const int64_t first_group = steps.begin >> shift;
    const int64_t lead = steps.begin - (first_group << shift);
    float scales[piece_cols / weight_lanes + 1];
    for (int64_t group = first_group; group << shift < steps.end; ++group)
      scales[group - first_group] = kernel::scale_of(format_, row, group);

    const auto order = hn::LoadU(bytes, order_);
    const decltype(order) planes[] = {hn::LoadDup128(bytes, planes_[0]), hn::LoadDup128(bytes, planes_[1]),
                                      hn::LoadDup128(bytes, planes_[2]), hn::LoadDup128(bytes, planes_[3])};
    const uint8_t* from = row + steps.begin / 2;
    for (int64_t first = 0; first < steps.size(); first += step_cols, from += step_cols / 2) {
      alignas(16) uint8_t packed[16] = {};
      std::memcpy(packed, from, step_cols / 2);
      // The product and the shift turn 0x00ab into 0x0b0a.
      const auto spread = hn::BitCast(pairs, hn::TableLookupBytesOr0(hn::LoadDup128(bytes, packed), order));
      const auto codes = hn::BitCast(bytes, hn::ShiftRight<4>(hn::Mul(spread, hn::Set(pairs, 0x1001))));
      const decltype(order) parts[] = {
          hn::TableLookupBytes(planes[0], codes), hn::TableLookupBytes(planes[1], codes),
          hn::TableLookupBytes(planes[2], codes), hn::TableLookupBytes(planes[3], codes)};
#pragma GCC unroll 4
      for (int vector = 0; vector < 4; ++vector) {
        const auto low = hn::BitCast(pairs, interleave(bytes, vector / 2, parts[0], parts[1]));
        const auto high = hn::BitCast(pairs, interleave(bytes, vector / 2, parts[2], parts[3]));
        const WeightVector values = hn::BitCast(Weights(), interleave(pairs, vector % 2, low, high));
        const int64_t col = first + vector * weight_lanes;
        taker.take(vector, col, hn::Mul(values, hn::Set(Weights(), scales[(lead + col) >> shift])));
      }
    }
  }

  template <class Tag>
  static HWY_INLINE hn::Vec<Tag> interleave(Tag tag, int half, hn::Vec<Tag> even, hn::Vec<Tag> odd) {
    return half == 0 ? hn::InterleaveLower(tag, even, odd) : hn::InterleaveUpper(tag, even, odd);
  }
#endif

  const kernel::PackedFormat format_;
  alignas(16) uint8_t planes_[4][16] = {};  // A byte of each code's value.
  uint8_t order_[step_cols] = {};           // Puts each byte of a step's codes in a pair of its own.
};

HWY_INLINE Range piece_from(const PackedBox& weights, int64_t first) {
  return Range{first, std::min(first + piece_cols, weights.cols.size())}.shifted(weights.cols.begin);
}

HWY_NOINLINE void decode_piece(const RowReader& reader, const uint8_t* row, Range piece, float* to) {
  Writer writer{to};
  reader.read(row, piece, writer);
}

template <class Half>
void decode_piece(const RowReader& reader, const uint8_t* row, Range piece, Half* to) {
  float exact[piece_cols];
  decode_piece(reader, row, piece, exact);
  for (int64_t i = 0, left = piece.size(); left > 0; i += lanes, left -= lanes)
    store(load(exact + i, left), to + i, left);
}

template <class T>
void decode_as(const PackedBox& weights, const View& to) {
  const RowReader reader(weights.format);
  for (int64_t row = 0; row < to.rows; ++row) {
    for (int64_t first = 0; first < to.cols; first += piece_cols)
      decode_piece(reader, weights.rows.row<uint8_t>(row), piece_from(weights, first),
                   to.row<T>(row) + first);
  }
}

template <class T>
HWY_INLINE float dot_of(const T* a, const T* b, int64_t count) {
  Vector sums[] = {zeros(), zeros(), zeros(), zeros()};
  int64_t i = 0;
  while (i + 4 * lanes <= count) {
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j, i += lanes) sums[j] = hn::MulAdd(load(a + i), load(b + i), sums[j]);
  }
  for (; i < count; i += lanes) sums[0] = hn::MulAdd(load(a + i, count - i), load(b + i, count - i), sums[0]);
  return sum_of(hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
}

// For a single row of f32 or bf16, the weights never leave the registers.
template <class T>
void dot_as(const View& input, const PackedBox& weights, const View& sums) {
  const RowReader reader(weights.format);
  for (int64_t col = 0; col < sums.cols; ++col) {
    const uint8_t* packed = weights.rows.row<uint8_t>(col);
    for (int64_t first = 0; first < input.cols; first += piece_cols) {
      const Range piece = piece_from(weights, first);
      if constexpr (!std::is_same_v<T, F16>) {
        if (input.rows == 1) {
          DotProduct<T> product(input.as<T>() + first);
          reader.read(packed, piece, product);
          sums.as<float>()[col] += product.total();
          continue;
        }
      }
      T decoded[piece_cols];
      decode_piece(reader, packed, piece, decoded);
      for (int64_t row = 0; row < input.rows; ++row)
        sums.row<float>(row)[col] += dot_of(input.row<T>(row) + first, decoded, piece.size());
    }
  }
}

void decode_box(const PackedBox& weights, const View& to) {
  with_storage(to.dtype, [&]<class T>(T) { decode_as<T>(weights, to); });
}

void add_dots(const View& input, const PackedBox& weights, const View& sums) {
  with_storage(input.dtype, [&]<class T>(T) { dot_as<T>(input, weights, sums); });
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(decode_box);
HWY_EXPORT(add_dots);

void decode(const PackedBox& weights, const View& to) { HWY_DYNAMIC_DISPATCH(decode_box)(weights, to); }

void dot_with_rows(const View& input, const PackedBox& weights, const View& sums, bool accumulate) {
  for (int64_t row = 0; !accumulate && row < sums.rows; ++row)
    std::fill_n(sums.row<float>(row), sums.cols, 0.0F);
  HWY_DYNAMIC_DISPATCH(add_dots)(input, weights, sums);
}

}  // namespace troupe::cpu
#endif
