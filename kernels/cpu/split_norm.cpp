// Root-mean-square normalisation of rows that several ranks share, and the sums that they exchange for it.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/split_norm.cpp"
#include <hwy/foreach_target.h>

#include <cmath>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/sums.hpp"
#include "kernels/cpu/tasks.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

template <class T>
void dot_row(const kernel::RowDot& call, int64_t row) {
  const T* a = call.a.row<T>(row);
  const T* b = call.b.row<T>(row);
  const T* weight = call.weight.as<T>();
  Vector sums = zeros();
  for (int64_t i = 0, left = call.a.cols; left > 0; i += lanes, left -= lanes) {
    const Vector second = load(b + i, left);
    sums = hn::MulAdd(load(a + i, left), weight != nullptr ? hn::Mul(second, load(weight + i, left)) : second,
                      sums);
  }
  if (call.output.dtype == DType::f32) {
    *call.output.row<float>(row) = sum_of(sums);
  } else {
    store(splat(sum_of(sums)), call.output.row<T>(row), 1);
  }
}

float inverse_root(const kernel::SplitRmsNorm& call, int64_t row) {
  return 1 / std::sqrt(*call.squares.row<float>(row) / static_cast<float>(call.whole_width) + call.epsilon);
}

template <class T>
void normalise_row(const kernel::SplitRmsNorm& call, int64_t row) {
  const T* x = call.input.row<T>(row);
  const T* weight = call.weight.as<T>();
  const Vector factor = splat(inverse_root(call, row));
  T* output = call.output.row<T>(row);
  for (int64_t i = 0, left = call.input.cols; left > 0; i += lanes, left -= lanes)
    store(hn::Mul(hn::Mul(load(x + i, left), factor), load(weight + i, left)), output + i, left);
}

// With n = x · factor and g = output_gradient · weight, the derivative is factor · (g - n · mean(g · n)).
template <class T>
void differentiate_row(const kernel::SplitRmsNormBackward& call, int64_t row, float* weight_gradient) {
  const kernel::SplitRmsNorm& forward = call.forward;
  const T* x = forward.input.row<T>(row);
  const T* weight = forward.weight.as<T>();
  const T* incoming = call.output_gradient.row<T>(row);
  const float factor = inverse_root(forward, row);
  const Vector mean = splat(*call.dots.row<float>(row) * factor / static_cast<float>(forward.whole_width));
  T* outgoing = call.input_gradient.row<T>(row);
  for (int64_t i = 0, left = forward.input.cols; left > 0; i += lanes, left -= lanes) {
    const Vector normal = hn::Mul(load(x + i, left), splat(factor));
    const Vector gradient = load(incoming + i, left);
    const Vector centred = hn::NegMulAdd(normal, mean, hn::Mul(gradient, load(weight + i, left)));
    store(hn::Mul(centred, splat(factor)), outgoing + i, left);
    if (weight_gradient == nullptr) continue;
    store(hn::MulAdd(gradient, normal, load(weight_gradient + i, left)), weight_gradient + i, left);
  }
}

void dot_rows(const kernel::RowDot& call, Range rows) {
  with_storage(call.a.dtype, [&]<class T>(T) {
    for (int64_t row = rows.begin; row < rows.end; ++row) dot_row<T>(call, row);
  });
}

void normalise_split(const kernel::SplitRmsNorm& call, Range rows) {
  with_storage(call.input.dtype, [&]<class T>(T) {
    for (int64_t row = rows.begin; row < rows.end; ++row) normalise_row<T>(call, row);
  });
}

void differentiate_split_norm(const kernel::SplitRmsNormBackward& call, Range rows, float* weight_gradient) {
  with_storage(call.forward.input.dtype, [&]<class T>(T) {
    for (int64_t row = rows.begin; row < rows.end; ++row) differentiate_row<T>(call, row, weight_gradient);
  });
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(dot_rows);
HWY_EXPORT(normalise_split);
HWY_EXPORT(differentiate_split_norm);

void run(ThreadPool& pool, const kernel::RowDot& call) {
  for_each_row_block(pool, call.a.rows, call.a.cols, [&](Range rows) {
    HWY_DYNAMIC_DISPATCH(dot_rows)(call, rows);
  });
}

void run(ThreadPool& pool, const kernel::SplitRmsNorm& call) {
  for_each_row_block(pool, call.input.rows, call.input.cols, [&](Range rows) {
    HWY_DYNAMIC_DISPATCH(normalise_split)(call, rows);
  });
}

void run(ThreadPool& pool, const kernel::SplitRmsNormBackward& call) {
  const View& input = call.forward.input;
  sum_over_row_blocks(pool, input.rows, input.cols, {call.weight_gradient}, [&](Range rows, float* partial) {
    HWY_DYNAMIC_DISPATCH(differentiate_split_norm)(call, rows, partial);
  });
}

}  // namespace troupe::cpu
#endif
