#include "kernels/cpu/moment_codes.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/moment_codes.cpp"
#include <hwy/foreach_target.h>

#include <bit>
#include <cmath>

#include "kernels/cpu/vectors-inl.hpp"
#include "kernels/moment_codes.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

using kernel::RankCurve;

// No vector may be wider than a block, and the narrowest block has 8 elements.
using NarrowFloats = hn::CappedTag<float, 8>;

template <class Tag>
void decode_with(const CodedBlocks& blocks, std::span<float> moments) {
  const hn::RebindToSigned<Tag> integers;
  const hn::Rebind<uint8_t, Tag> bytes;
  const float* book = blocks.is_signed ? kernel::dynamic_book.data() : kernel::unsigned_book.data();
  const auto [codes, scales, block_bits, is_signed] = blocks;
  for (size_t i = 0; i < moments.size(); i += hn::Lanes(Tag())) {
    const auto values = hn::GatherIndex(Tag(), book, hn::PromoteTo(integers, hn::LoadU(bytes, codes + i)));
    hn::StoreU(hn::Mul(values, hn::Set(Tag(), scales[i >> block_bits])), Tag(), moments.data() + i);
  }
}

// With its sign as its lowest bit, and flipped, a float is ordered by magnitude and then by sign.
template <class Tag>
HWY_INLINE float scale_of_block(const float* moments, size_t size) {
  const hn::RebindToUnsigned<Tag> words;
  auto largest = hn::Zero(words);
  for (size_t i = 0; i < size; i += hn::Lanes(Tag())) {
    const auto bits = hn::BitCast(words, hn::LoadU(Tag(), moments + i));
    largest = hn::Max(largest, hn::Xor(hn::RotateRight<31>(bits), hn::Set(words, 1)));
  }
  const auto scale = std::bit_cast<float>(std::rotr(hn::GetLane(hn::MaxOfLanes(words, largest)) ^ 1U, 1));
  return std::abs(scale) < kernel::least_moment_scale ? 0 : scale;
}

template <bool Signed, class Tag>
HWY_INLINE hn::Vec<Tag> rank_of(Tag tag, hn::Vec<Tag> magnitude) {
  constexpr RankCurve curve(Signed);
  float slope = curve.slope();
  float intercept = curve.intercept();
  auto height = hn::MulAdd(magnitude, hn::Set(tag, slope), hn::Set(tag, intercept));
#pragma GCC unroll 6
  for (int decade = 1; decade < RankCurve::decades; ++decade) {
    slope /= RankCurve::widening;
    intercept *= 2;
    height = hn::Min(height, hn::MulAdd(magnitude, hn::Set(tag, slope), hn::Set(tag, intercept)));
  }
  const auto decade_start = hn::And(height, hn::Set(tag, std::numeric_limits<float>::infinity()));
  const auto lowered = hn::Sub(height, hn::Set(tag, RankCurve::overhang));
  const auto rank = hn::Floor(hn::IfThenElse(hn::Lt(lowered, decade_start), lowered, height));
  return hn::IfThenElse(hn::Lt(height, hn::Set(tag, curve.rank_of_one() - RankCurve::last_overhang)), rank,
                        hn::Set(tag, curve.rank_of_one()));
}

template <bool Signed, class Tag>
HWY_INLINE hn::Vec<Tag> code_of(Tag tag, hn::Vec<Tag> ratio) {
  const auto rank = rank_of<Signed>(tag, hn::Abs(ratio));
  if constexpr (Signed) {
    // The book has no -1.
    const auto code = hn::Add(hn::CopySignToAbs(rank, ratio), hn::Set(tag, kernel::signed_zero_code));
    return hn::Max(code, hn::Zero(tag));
  } else {
    const auto one = hn::Set(tag, 1);
    return hn::IfThenElseZero(hn::Gt(ratio, hn::Zero(tag)), hn::Max(hn::Sub(rank, one), one));
  }
}

// The scales come first, so that no block's codes wait for its division.
template <bool Signed, class Tag>
void encode_with(std::span<const float> moments, const CodedBlocks& blocks) {
  const hn::RebindToSigned<Tag> integers;
  const hn::Rebind<uint8_t, Tag> bytes;
  const auto [codes, scales, block_bits, is_signed] = blocks;
  const size_t size = size_t{1} << block_bits;
  for (size_t start = 0; start < moments.size(); start += size)
    scales[start >> block_bits] = scale_of_block<Tag>(moments.data() + start, size);
  for (size_t start = 0; start < moments.size(); start += size) {
    const float scale = scales[start >> block_bits];
    const auto inverse = hn::Set(Tag(), scale == 0 ? 0 : 1 / scale);
    for (size_t i = start; i < start + size; i += hn::Lanes(Tag())) {
      const auto code = code_of<Signed>(Tag(), hn::Mul(hn::LoadU(Tag(), moments.data() + i), inverse));
      hn::StoreU(hn::DemoteTo(bytes, hn::ConvertTo(integers, code)), bytes, codes + i);
    }
  }
}

bool fills_vectors(const CodedBlocks& blocks) { return int64_t{1} << blocks.block_bits >= lanes; }

void decode_blocks(const CodedBlocks& blocks, std::span<float> moments) {
  if (fills_vectors(blocks)) return decode_with<Floats>(blocks, moments);
  decode_with<NarrowFloats>(blocks, moments);
}

template <bool Signed>
void encode_as(std::span<const float> moments, const CodedBlocks& blocks) {
  if (fills_vectors(blocks)) return encode_with<Signed, Floats>(moments, blocks);
  encode_with<Signed, NarrowFloats>(moments, blocks);
}

void encode_blocks(std::span<const float> moments, const CodedBlocks& blocks) {
  (blocks.is_signed ? encode_as<true> : encode_as<false>)(moments, blocks);
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(decode_blocks);
HWY_EXPORT(encode_blocks);

void decode_moments(const CodedBlocks& blocks, std::span<float> moments) {
  HWY_DYNAMIC_DISPATCH(decode_blocks)(blocks, moments);
}

void encode_moments(std::span<const float> moments, const CodedBlocks& blocks) {
  HWY_DYNAMIC_DISPATCH(encode_blocks)(moments, blocks);
}

}  // namespace troupe::cpu
#endif
