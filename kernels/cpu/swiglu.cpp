// The gated activation of a feed-forward layer, and its derivative.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/swiglu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/tasks.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector sigmoid(Vector x) { return hn::Div(splat(1), hn::Add(splat(1), exp(hn::Neg(x)))); }

template <class T>
void gate_rows_as(const kernel::SwiGlu& call, Range rows) {
  const int64_t width = call.output.cols;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const T* input = call.gate_up.row<T>(row);
    T* output = call.output.row<T>(row);
    for (int64_t i = 0, left = width; left > 0; i += lanes, left -= lanes) {
      const Vector gate = load(input + i, left);
      store(hn::Mul(hn::Mul(gate, sigmoid(gate)), load(input + width + i, left)), output + i, left);
    }
  }
}

template <class T>
void differentiate_gate_as(const kernel::SwiGluBackward& call, Range rows) {
  const int64_t width = call.output_gradient.cols;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const T* input = call.gate_up.row<T>(row);
    const T* incoming = call.output_gradient.row<T>(row);
    T* outgoing = call.gate_up_gradient.row<T>(row);
    for (int64_t i = 0, left = width; left > 0; i += lanes, left -= lanes) {
      const Vector gate = load(input + i, left);
      const Vector up = load(input + width + i, left);
      const Vector gradient = load(incoming + i, left);
      const Vector opening = sigmoid(gate);
      const Vector silu = hn::Mul(gate, opening);
      const Vector slope = hn::MulAdd(silu, hn::Sub(splat(1), opening), opening);
      store(hn::Mul(hn::Mul(gradient, up), slope), outgoing + i, left);
      store(hn::Mul(gradient, silu), outgoing + width + i, left);
    }
  }
}

void gate_rows(const kernel::SwiGlu& call, Range rows) {
  with_storage(call.gate_up.dtype, [&]<class T>(T) { gate_rows_as<T>(call, rows); });
}

void differentiate_gate(const kernel::SwiGluBackward& call, Range rows) {
  with_storage(call.gate_up.dtype, [&]<class T>(T) { differentiate_gate_as<T>(call, rows); });
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(gate_rows);
HWY_EXPORT(differentiate_gate);

void run(ThreadPool& pool, const kernel::SwiGlu& call) {
  for_each_row_block(pool, call.gate_up.rows, call.gate_up.cols, [&](Range rows) {
    HWY_DYNAMIC_DISPATCH(gate_rows)(call, rows);
  });
}

void run(ThreadPool& pool, const kernel::SwiGluBackward& call) {
  for_each_row_block(pool, call.gate_up.rows, call.gate_up.cols, [&](Range rows) {
    HWY_DYNAMIC_DISPATCH(differentiate_gate)(call, rows);
  });
}

}  // namespace troupe::cpu
#endif
