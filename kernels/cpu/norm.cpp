// Root-mean-square normalisation and its derivative.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/norm.cpp"
#include <hwy/foreach_target.h>

#include <cmath>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/sums.hpp"
#include "kernels/cpu/tasks.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

float inverse_root(Vector squares, int64_t width, float epsilon) {
  return 1 / std::sqrt(sum_of(squares) / static_cast<float>(width) + epsilon);
}

template <class T>
void normalise_run(const kernel::RmsNorm& call, int64_t row, int64_t start) {
  const int64_t width = call.weight.cols;
  const T* x = call.input.row<T>(row) + start;
  if (call.addend.present()) {
    const T* addend = call.addend.row<T>(row) + start;
    T* sum = call.sum.row<T>(row) + start;
    for (int64_t i = 0, left = width; left > 0; i += lanes, left -= lanes)
      store(hn::Add(load(x + i, left), load(addend + i, left)), sum + i, left);
    x = sum;
  }
  Vector squares = zeros();
  for (int64_t i = 0, left = width; left > 0; i += lanes, left -= lanes) {
    const Vector value = load(x + i, left);
    squares = hn::MulAdd(value, value, squares);
  }
  const Vector factor = splat(inverse_root(squares, width, call.epsilon));
  const T* weight = call.weight.as<T>();
  const Vector offset = splat(call.weight_offset);
  T* output = call.output.row<T>(row) + start;
  for (int64_t i = 0, left = width; left > 0; i += lanes, left -= lanes)
    store(hn::Mul(hn::Mul(load(x + i, left), factor), hn::Add(load(weight + i, left), offset)), output + i,
          left);
}

// With n = x · factor and g = output_gradient · (offset + weight), the derivative is
// factor · (g - n · mean(g · n)).
template <class T>
void differentiate_run(const kernel::RmsNormBackward& call, int64_t row, int64_t start,
                       float* weight_gradient) {
  const int64_t width = call.weight.cols;
  const T* x = call.input.row<T>(row) + start;
  const T* weight = call.weight.as<T>();
  const Vector offset = splat(call.weight_offset);
  const T* incoming = call.output_gradient.row<T>(row) + start;
  Vector squares = zeros();
  Vector products = zeros();
  for (int64_t i = 0, left = width; left > 0; i += lanes, left -= lanes) {
    const Vector value = load(x + i, left);
    squares = hn::MulAdd(value, value, squares);
    products = hn::MulAdd(hn::Mul(load(incoming + i, left), hn::Add(load(weight + i, left), offset)), value,
                          products);
  }
  const float factor = inverse_root(squares, width, call.epsilon);
  const Vector mean = splat(sum_of(products) * factor / static_cast<float>(width));
  const T* carried = call.carried_gradient.present() ? call.carried_gradient.row<T>(row) + start : nullptr;
  T* outgoing = call.input_gradient.row<T>(row) + start;
  for (int64_t i = 0, left = width; left > 0; i += lanes, left -= lanes) {
    const Vector normal = hn::Mul(load(x + i, left), splat(factor));
    const Vector gradient = load(incoming + i, left);
    const Vector centred =
        hn::NegMulAdd(normal, mean, hn::Mul(gradient, hn::Add(load(weight + i, left), offset)));
    const Vector rest = carried != nullptr ? load(carried + i, left) : zeros();
    store(hn::MulAdd(centred, splat(factor), rest), outgoing + i, left);
    if (weight_gradient == nullptr) continue;
    store(hn::MulAdd(gradient, normal, load(weight_gradient + i, left)), weight_gradient + i, left);
  }
}

void normalise(const kernel::RmsNorm& call, Range rows) {
  with_storage(call.input.dtype, [&]<class T>(T) {
    for (int64_t row = rows.begin; row < rows.end; ++row)
      for (int64_t start = 0; start < call.input.cols; start += call.weight.cols)
        normalise_run<T>(call, row, start);
  });
}

void differentiate_norm(const kernel::RmsNormBackward& call, Range rows, float* weight_gradient) {
  with_storage(call.input.dtype, [&]<class T>(T) {
    for (int64_t row = rows.begin; row < rows.end; ++row)
      for (int64_t start = 0; start < call.input.cols; start += call.weight.cols)
        differentiate_run<T>(call, row, start, weight_gradient);
  });
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(normalise);
HWY_EXPORT(differentiate_norm);

void run(ThreadPool& pool, const kernel::RmsNorm& call) {
  for_each_row_block(pool, call.input.rows, call.input.cols, [&](Range rows) {
    HWY_DYNAMIC_DISPATCH(normalise)(call, rows);
  });
}

void run(ThreadPool& pool, const kernel::RmsNormBackward& call) {
  sum_over_row_blocks(pool, call.input.rows, call.input.cols, {call.weight_gradient},
                      [&](Range rows, float* partial) {
                        HWY_DYNAMIC_DISPATCH(differentiate_norm)(call, rows, partial);
                      });
}

}  // namespace troupe::cpu
#endif
