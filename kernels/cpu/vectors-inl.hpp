// Vectors of f32 for one instruction set: the loads and stores through which operands pass, and exp.
//
// Highway compiles a source file once per instruction set, so this guard toggles instead of holding.
#if defined(TROUPE_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_VECTORS_INL
#undef TROUPE_VECTORS_INL
#else
#define TROUPE_VECTORS_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numbers>

#include "kernels/cpu/storage.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr int64_t lanes = hn::MaxLanes(Floats());

HWY_INLINE Vector splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE Vector zeros() { return hn::Zero(Floats()); }
HWY_INLINE float sum_of(Vector vector) { return hn::GetLane(hn::SumOfLanes(Floats(), vector)); }

HWY_INLINE float largest_of(Vector vector) {
#if HWY_TARGET == HWY_EMU128
  // Highway's portable loop starts from the lowest finite value.
  constexpr float none = -std::numeric_limits<float>::infinity();
  if (hn::AllTrue(Floats(), hn::Eq(vector, splat(none)))) return none;
#endif
  return hn::GetLane(hn::MaxOfLanes(Floats(), vector));
}

// `left` counts the elements up to the end of the row. Nothing past them is touched, and they load as zero.
HWY_INLINE Vector load(const float* from, int64_t left = lanes) {
  if (HWY_LIKELY(left >= lanes)) return hn::LoadU(Floats(), from);
#if HWY_MEM_OPS_MIGHT_FAULT
  float padded[lanes] = {};
  std::copy_n(from, left, padded);
  return hn::LoadU(Floats(), padded);
#else
  return hn::MaskedLoad(hn::FirstN(Floats(), left), Floats(), from);
#endif
}

HWY_INLINE void store(Vector vector, float* to, int64_t left = lanes) {
  if (HWY_LIKELY(left >= lanes)) return hn::StoreU(vector, Floats(), to);
#if HWY_MEM_OPS_MIGHT_FAULT
  float padded[lanes];
  hn::StoreU(vector, Floats(), padded);
  std::copy_n(padded, left, to);
#else
  hn::BlendedStore(vector, hn::FirstN(Floats(), left), Floats(), to);
#endif
}

using Words = hn::RebindToUnsigned<Floats>;
using HalfWords = hn::Rebind<uint16_t, Floats>;

HWY_INLINE Vector widen(const Bf16* from) {
  const auto bits = hn::LoadU(HalfWords(), reinterpret_cast<const uint16_t*>(from));
  return hn::BitCast(Floats(), hn::ShiftLeft<16>(hn::PromoteTo(Words(), bits)));
}

// Every NaN narrows as this one does. Rounding another's payload could carry it into the exponent or the
// sign.
HWY_INLINE Vector with_plain_nans(Vector vector) {
  return hn::IfThenElse(hn::Eq(vector, vector), vector, splat(std::numeric_limits<float>::quiet_NaN()));
}

// Highway's own conversion truncates.
HWY_INLINE void narrow(Vector vector, Bf16* to) {
  const auto bits = hn::BitCast(Words(), with_plain_nans(vector));
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(Words(), 1));
  const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, hn::Set(Words(), 0x7fff)), odd));
  hn::StoreU(hn::DemoteTo(HalfWords(), hn::BitCast(hn::RebindToSigned<Floats>(), rounded)), HalfWords(),
             reinterpret_cast<uint16_t*>(to));
}

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || (HWY_TARGET == HWY_NEON && HWY_ARCH_ARM_A64)
// These targets convert in hardware, which keeps f16's subnormals even while f32's are flushed.
using Halves = hn::Rebind<hwy::float16_t, Floats>;

HWY_INLINE Vector widen(const F16* from) {
  const auto bits = hn::LoadU(HalfWords(), reinterpret_cast<const uint16_t*>(from));
  return hn::PromoteTo(Floats(), hn::BitCast(Halves(), bits));
}

HWY_INLINE void narrow(Vector vector, F16* to) {
  hn::StoreU(hn::BitCast(HalfWords(), hn::DemoteTo(Halves(), with_plain_nans(vector))), HalfWords(),
             reinterpret_cast<uint16_t*>(to));
}
#else
// Highway's emulation truncates, and knows neither infinity nor NaN.
HWY_INLINE Vector widen(const F16* from) {
  float values[lanes];
  for (int i = 0; i < lanes; ++i) values[i] = from_f16(static_cast<uint16_t>(from[i]));
  return load(values);
}

HWY_INLINE void narrow(Vector vector, F16* to) {
  float values[lanes];
  store(vector, values);
  for (int i = 0; i < lanes; ++i) to[i] = F16{to_f16(values[i])};
}
#endif

// `Half` is Bf16 or F16.
template <class Half>
HWY_INLINE Vector load(const Half* from, int64_t left = lanes) {
  Half padded[lanes];
  if (HWY_UNLIKELY(left < lanes)) {
    std::fill_n(padded, lanes, Half{});
    std::copy_n(from, left, padded);
    from = padded;
  }
  return widen(from);
}

template <class Half>
HWY_INLINE void store(Vector vector, Half* to, int64_t left = lanes) {
  Half padded[lanes];
  narrow(vector, HWY_LIKELY(left >= lanes) ? to : padded);
  if (HWY_UNLIKELY(left < lanes)) std::copy_n(padded, left, to);
}

template <class T>
HWY_INLINE Vector load_or(float padding, const T* from, int64_t left) {
  if (HWY_LIKELY(left >= lanes)) return load(from);
  return hn::IfThenElse(hn::FirstN(Floats(), left), load(from, left), splat(padding));
}

// 2^x on [0, 1]: the polynomial with the least relative error, 9e-8, among those that are exact at 0.
HWY_INLINE Vector exp2_of_fraction(Vector x) {
  constexpr float coefficients[] = {0.0018671301F, 0.00901703025F, 0.0557999132F,
                                    0.24016445F,   0.693151312F,   1};
  Vector sum = splat(coefficients[0]);
#pragma GCC unroll 5
  for (int i = 1; i < 6; ++i) sum = hn::MulAdd(sum, x, splat(coefficients[i]));
  return sum;
}

// Underflows to zero, overflows to infinity and keeps a NaN.
HWY_INLINE Vector exp2(Vector x) {
#if HWY_TARGET == HWY_AVX3
  // Highway has neither instruction. Together they halve the cost, which shows in attention.
  const Vector fraction{_mm512_reduce_ps(x.raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
  return Vector{_mm512_maskz_scalef_ps(0xFFFF, exp2_of_fraction(fraction).raw, x.raw)};
#else
#if HWY_TARGET == HWY_AVX2
  x = hn::Min(splat(128), hn::Max(splat(-127), x));  // These give their second operand if it is a NaN.
#else
  x = hn::IfThenElse(hn::Lt(x, splat(-127)), splat(-127), x);
  x = hn::IfThenElse(hn::Gt(x, splat(128)), splat(128), x);
#endif
  const Vector whole = hn::Floor(x);
  // Adding 2^23 leaves the biased exponent in the lowest bits.
  const auto exponent = hn::BitCast(Words(), hn::Add(whole, splat(0x1p23F + 127)));
  return hn::Mul(exp2_of_fraction(hn::Sub(x, whole)), hn::BitCast(Floats(), hn::ShiftLeft<23>(exponent)));
#endif
}

HWY_INLINE Vector exp(Vector x) { return exp2(hn::Mul(x, splat(std::numbers::log2e_v<float>))); }

}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
