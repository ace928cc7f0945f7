// Layer normalisation and its derivative. The variance is summed around the mean, so an offset cannot cancel
// it.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/layer_norm.cpp"
#include <hwy/foreach_target.h>

#include <cmath>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/sums.hpp"
#include "kernels/cpu/tasks.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

float mean_of(Vector sums, int64_t width) { return sum_of(sums) / static_cast<float>(width); }

// A row less its mean.
template <class T>
struct CentredRow {
  CentredRow(const T* row, int64_t width) : x(row) {
    Vector sums = zeros();
    for (int64_t i = 0; i < width; i += lanes) sums = hn::Add(sums, load(x + i, width - i));
    mean = mean_of(sums, width);
  }

  // Zero past the row's end.
  HWY_INLINE Vector at(int64_t i, int64_t left) const {
    return hn::Sub(load_or(mean, x + i, left), splat(mean));
  }

  const T* x;
  float mean = 0;
};

template <class T>
void normalise_row(const kernel::LayerNorm& call, int64_t row) {
  const int64_t width = call.input.cols;
  const T* x = call.input.row<T>(row);
  if (call.addend.present()) {
    const T* addend = call.addend.row<T>(row);
    T* sum = call.sum.row<T>(row);
    for (int64_t i = 0, left = width; left > 0; i += lanes, left -= lanes)
      store(hn::Add(load(x + i, left), load(addend + i, left)), sum + i, left);
    x = sum;
  }
  const CentredRow<T> centred(x, width);
  Vector squares = zeros();
  for (int64_t i = 0, left = width; left > 0; i += lanes, left -= lanes) {
    const Vector value = centred.at(i, left);
    squares = hn::MulAdd(value, value, squares);
  }
  const Vector factor = splat(1 / std::sqrt(mean_of(squares, width) + call.epsilon));
  const T* weight = call.weight.as<T>();
  const T* bias = call.bias.as<T>();
  T* output = call.output.row<T>(row);
  for (int64_t i = 0, left = width; left > 0; i += lanes, left -= lanes) {
    const Vector normal = hn::Mul(centred.at(i, left), factor);
    const Vector shift = bias != nullptr ? load(bias + i, left) : zeros();
    store(hn::MulAdd(normal, load(weight + i, left), shift), output + i, left);
  }
}

// With n the normalised row and g = output_gradient · weight, the derivative is
// factor · (g - mean(g) - n · mean(g · n)). `tally` holds the weight's gradient, then any bias's, or is null.
template <class T>
void differentiate_row(const kernel::LayerNormBackward& call, int64_t row, float* tally) {
  const int64_t width = call.input.cols;
  const CentredRow<T> centred(call.input.row<T>(row), width);
  const T* weight = call.weight.as<T>();
  const T* incoming = call.output_gradient.row<T>(row);
  Vector squares = zeros();
  Vector sums = zeros();
  Vector products = zeros();
  for (int64_t i = 0, left = width; left > 0; i += lanes, left -= lanes) {
    const Vector value = centred.at(i, left);
    const Vector weighted = hn::Mul(load(incoming + i, left), load(weight + i, left));
    squares = hn::MulAdd(value, value, squares);
    sums = hn::Add(sums, weighted);
    products = hn::MulAdd(weighted, value, products);
  }
  const Vector factor = splat(1 / std::sqrt(mean_of(squares, width) + call.epsilon));
  const Vector shift = splat(mean_of(sums, width));
  const Vector overlap = hn::Mul(splat(mean_of(products, width)), factor);
  const T* carried = call.carried_gradient.present() ? call.carried_gradient.row<T>(row) : nullptr;
  T* outgoing = call.input_gradient.row<T>(row);
  const bool has_bias = call.bias_gradient.present();
  for (int64_t i = 0, left = width; left > 0; i += lanes, left -= lanes) {
    const Vector normal = hn::Mul(centred.at(i, left), factor);
    const Vector gradient = load(incoming + i, left);
    const Vector shifted = hn::Sub(hn::Mul(gradient, load(weight + i, left)), shift);
    const Vector rest = carried != nullptr ? load(carried + i, left) : zeros();
    store(hn::MulAdd(hn::NegMulAdd(normal, overlap, shifted), factor, rest), outgoing + i, left);
    if (tally == nullptr) continue;
    store(hn::MulAdd(gradient, normal, load(tally + i, left)), tally + i, left);
    if (has_bias) store(hn::Add(gradient, load(tally + width + i, left)), tally + width + i, left);
  }
}

void normalise_layer(const kernel::LayerNorm& call, Range rows) {
  with_storage(call.input.dtype, [&]<class T>(T) {
    for (int64_t row = rows.begin; row < rows.end; ++row) normalise_row<T>(call, row);
  });
}

void differentiate_layer_norm(const kernel::LayerNormBackward& call, Range rows, float* tally) {
  with_storage(call.input.dtype, [&]<class T>(T) {
    for (int64_t row = rows.begin; row < rows.end; ++row) differentiate_row<T>(call, row, tally);
  });
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(normalise_layer);
HWY_EXPORT(differentiate_layer_norm);

void run(ThreadPool& pool, const kernel::LayerNorm& call) {
  for_each_row_block(pool, call.input.rows, call.input.cols, [&](Range rows) {
    HWY_DYNAMIC_DISPATCH(normalise_layer)(call, rows);
  });
}

void run(ThreadPool& pool, const kernel::LayerNormBackward& call) {
  sum_over_row_blocks(pool, call.input.rows, call.input.cols, {call.weight_gradient, call.bias_gradient},
                      [&](Range rows, float* tally) {
                        HWY_DYNAMIC_DISPATCH(differentiate_layer_norm)(call, rows, tally);
                      });
}

}  // namespace troupe::cpu
#endif
