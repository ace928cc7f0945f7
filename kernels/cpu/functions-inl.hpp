// The activation functions and their slopes, for one instruction set. Where a loop takes both of one vector,
// the compiler computes what they share once.
//
// Highway compiles a source file once per instruction set, so this guard toggles instead of holding.
#if defined(TROUPE_FUNCTIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_FUNCTIONS_INL
#undef TROUPE_FUNCTIONS_INL
#else
#define TROUPE_FUNCTIONS_INL
#endif

#include "kernels/activation.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {

constexpr float normal_peak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;  // The density at 0.

// x · Φ(x), where Φ is the normal distribution.
struct Gelu {
  static HWY_INLINE Vector bell(Vector x) {
    return exp2(hn::Mul(hn::Mul(x, splat(-std::numbers::log2e_v<float> / 2)), x));
  }

  // Φ(-|x|) / bell(x) is a polynomial in 1 / (1 + |x| / 4), to a relative 3e-8 wherever the bell is not zero.
  // Unlike 1 + erf, that does not cancel in the negative tail.
  static HWY_INLINE Vector distribution(Vector x) {
    constexpr float coefficients[] = {0.016891066F,  -0.0645300597F, 0.0558630563F, 0.0226325151F,
                                      0.0177168641F, 0.0838607997F,  0.0730094761F, 0.0952885821F,
                                      0.0995213687F, 0.0997463316F};
    const Vector t = hn::Div(splat(1), hn::MulAdd(hn::Abs(x), splat(0.25F), splat(1)));
    Vector sum = splat(coefficients[0]);
#pragma GCC unroll 9
    for (int i = 1; i < 10; ++i) sum = hn::MulAdd(sum, t, splat(coefficients[i]));
    const Vector tail = hn::Mul(hn::Mul(sum, t), bell(x));
    return hn::IfThenElse(hn::Lt(x, zeros()), tail, hn::Sub(splat(1), tail));
  }

  static HWY_INLINE Vector value(Vector x) { return hn::Mul(x, distribution(x)); }
  static HWY_INLINE Vector slope(Vector x) {
    return hn::MulAdd(hn::Mul(x, bell(x)), splat(normal_peak), distribution(x));
  }
};

// sigmoid(|z|) and sigmoid(-|z|), each without cancellation.
struct Sigmoids {
  HWY_INLINE explicit Sigmoids(Vector z) {
    const Vector odds = exp2(hn::Mul(hn::Abs(z), splat(-std::numbers::log2e_v<float>)));
    upper = hn::Div(splat(1), hn::Add(splat(1), odds));
    lower = hn::Mul(odds, upper);
  }

  HWY_INLINE Vector on_side_of(Vector z) const { return hn::IfThenElse(hn::Lt(z, zeros()), lower, upper); }
  HWY_INLINE Vector slope() const { return hn::Mul(upper, lower); }

  Vector upper;
  Vector lower;
};

// x · (1 + tanh(z / 2)) / 2 = x · sigmoid(z), where z = linear · x + cubic · x³.
struct GeluTanh {
  static constexpr float linear = 4 * normal_peak;
  static constexpr float cubic = 0.044715F * linear;

  // The sigmoid is flat long before this bound, which keeps an overflow from meeting its zero slope.
  static HWY_INLINE Vector square(Vector x) { return hn::Min(hn::Mul(x, x), splat(256)); }
  static HWY_INLINE Vector inner(Vector x) {
    return hn::Mul(x, hn::MulAdd(square(x), splat(cubic), splat(linear)));
  }

  static HWY_INLINE Vector value(Vector x) { return hn::Mul(x, Sigmoids(inner(x)).on_side_of(x)); }
  static HWY_INLINE Vector slope(Vector x) {
    const Sigmoids sigmoids(inner(x));
    const Vector inner_slope = hn::MulAdd(square(x), splat(3 * cubic), splat(linear));
    return hn::MulAdd(hn::Mul(x, sigmoids.slope()), inner_slope, sigmoids.on_side_of(x));
  }
};

struct Relu {
  static HWY_INLINE Vector value(Vector x) { return hn::IfThenZeroElse(hn::Le(x, zeros()), x); }
  static HWY_INLINE Vector slope(Vector x) { return hn::IfThenZeroElse(hn::Le(x, zeros()), splat(1)); }
};

struct Tanh {
  // The sigmoids' difference cancels near zero, where the Taylor series takes over. Highway's own is slower,
  // and loses a NaN.
  static HWY_INLINE Vector value(Vector x) {
    constexpr float coefficients[] = {-1382.0F / 155925, 62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1};
    const Vector square = hn::Mul(x, x);
    Vector series = splat(coefficients[0]);
#pragma GCC unroll 5
    for (int i = 1; i < 6; ++i) series = hn::MulAdd(series, square, splat(coefficients[i]));
    const Vector size = hn::NegMulAdd(splat(2), Sigmoids(hn::Add(x, x)).lower, splat(1));
    return hn::IfThenElse(hn::Lt(square, splat(0.16F)), hn::Mul(x, series), hn::CopySign(size, x));
  }
  static HWY_INLINE Vector slope(Vector x) { return hn::Mul(splat(4), Sigmoids(hn::Add(x, x)).slope()); }
};

struct Sigmoid {
  static HWY_INLINE Vector value(Vector x) { return hn::Div(splat(1), hn::Add(splat(1), exp(hn::Neg(x)))); }
  static HWY_INLINE Vector slope(Vector x) { return Sigmoids(x).slope(); }
};

struct Silu {
  static HWY_INLINE Vector value(Vector x) { return hn::Mul(x, Sigmoid::value(x)); }
  static HWY_INLINE Vector slope(Vector x) {
    const Vector opening = Sigmoid::value(x);
    return hn::MulAdd(hn::Mul(x, opening), hn::Sub(splat(1), opening), opening);
  }
};

template <class Visitor>
void with_function(kernel::Function function, Visitor visit) {
  switch (function) {
    case kernel::Function::gelu: return visit(Gelu{});
    case kernel::Function::gelu_tanh: return visit(GeluTanh{});
    case kernel::Function::relu: return visit(Relu{});
    case kernel::Function::tanh: return visit(Tanh{});
    case kernel::Function::silu: return visit(Silu{});
    case kernel::Function::sigmoid: return visit(Sigmoid{});
  }
}

}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
