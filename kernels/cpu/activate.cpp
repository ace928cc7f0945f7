// The activation functions that have no gate, and their derivatives.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/activate.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/tasks.hpp"
#include "kernels/cpu/vectors-inl.hpp"

// After highway.h, which it needs.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

constexpr float log2e = std::numbers::log2e_v<float>;
constexpr float normal_peak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;  // The density at 0.

// x · Φ(x), where Φ is the normal distribution.
struct Gelu {
  static HWY_INLINE Vector bell(Vector x) { return exp2(hn::Mul(hn::Mul(x, splat(-log2e / 2)), x)); }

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
    const Vector odds = exp2(hn::Mul(hn::Abs(z), splat(-log2e)));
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
  // Highway's is undefined for a NaN, which it converts to an integer.
  static HWY_INLINE Vector value(Vector x) {
    const auto is_number = hn::Eq(x, x);
    return hn::IfThenElse(is_number, hn::Tanh(Floats(), hn::IfThenElseZero(is_number, x)), x);
  }
  static HWY_INLINE Vector slope(Vector x) { return hn::Mul(splat(4), Sigmoids(hn::Add(x, x)).slope()); }
};

template <class Visitor>
void with_function(kernel::Function function, Visitor visit) {
  switch (function) {
    case kernel::Function::gelu: return visit(Gelu{});
    case kernel::Function::gelu_tanh: return visit(GeluTanh{});
    case kernel::Function::relu: return visit(Relu{});
    case kernel::Function::tanh: return visit(Tanh{});
  }
}

template <class T, class Function>
void activate_rows_as(const kernel::Activate& call, Range rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const T* input = call.input.row<T>(row);
    T* output = call.output.row<T>(row);
    for (int64_t i = 0, left = call.input.cols; left > 0; i += lanes, left -= lanes)
      store(Function::value(load(input + i, left)), output + i, left);
  }
}

template <class T, class Function>
void differentiate_activation_as(const kernel::ActivateBackward& call, Range rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const T* input = call.input.row<T>(row);
    const T* incoming = call.output_gradient.row<T>(row);
    T* outgoing = call.input_gradient.row<T>(row);
    for (int64_t i = 0, left = call.input.cols; left > 0; i += lanes, left -= lanes)
      store(hn::Mul(Function::slope(load(input + i, left)), load(incoming + i, left)), outgoing + i, left);
  }
}

void activate_rows(const kernel::Activate& call, Range rows) {
  with_storage(call.input.dtype, [&]<class T>(T) {
    with_function(call.function,
                  [&]<class Function>(Function) { activate_rows_as<T, Function>(call, rows); });
  });
}

void differentiate_activation(const kernel::ActivateBackward& call, Range rows) {
  with_storage(call.input.dtype, [&]<class T>(T) {
    with_function(call.function,
                  [&]<class Function>(Function) { differentiate_activation_as<T, Function>(call, rows); });
  });
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(activate_rows);
HWY_EXPORT(differentiate_activation);

void run(ThreadPool& pool, const kernel::Activate& call) {
  for_each_row_block(pool, call.input.rows, call.input.cols, [&](Range rows) {
    HWY_DYNAMIC_DISPATCH(activate_rows)(call, rows);
  });
}

void run(ThreadPool& pool, const kernel::ActivateBackward& call) {
  for_each_row_block(pool, call.input.rows, call.input.cols, [&](Range rows) {
    HWY_DYNAMIC_DISPATCH(differentiate_activation)(call, rows);
  });
}

}  // namespace troupe::cpu
#endif
