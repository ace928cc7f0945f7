// The products of elements: a gated activation, its derivative, and a plain scaling.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gate.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/functions-inl.hpp"
#include "kernels/cpu/tasks.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

template <class T, class Function>
void gate_rows_as(const kernel::Gate& call, Range rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const T* gate = call.gate.row<T>(row);
    const T* up = call.up.row<T>(row);
    T* output = call.output.row<T>(row);
    for (int64_t i = 0, left = call.gate.cols; left > 0; i += lanes, left -= lanes)
      store(hn::Mul(Function::value(load(gate + i, left)), load(up + i, left)), output + i, left);
  }
}

template <class T, class Function>
void differentiate_gate_as(const kernel::GateBackward& call, Range rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const T* gates = call.gate.row<T>(row);
    const T* ups = call.up.row<T>(row);
    const T* incoming = call.output_gradient.row<T>(row);
    T* gate_gradient = call.gate_gradient.row<T>(row);
    T* up_gradient = call.up_gradient.row<T>(row);
    for (int64_t i = 0, left = call.gate.cols; left > 0; i += lanes, left -= lanes) {
      const Vector gate = load(gates + i, left);
      const Vector up = load(ups + i, left);
      const Vector gradient = load(incoming + i, left);
      const Vector value = Function::value(gate);
      store(hn::Mul(hn::Mul(gradient, up), Function::slope(gate)), gate_gradient + i, left);
      store(hn::Mul(gradient, value), up_gradient + i, left);
    }
  }
}

template <class T>
void scale_rows_as(const kernel::Scale& call, Range rows) {
  const bool by_column = call.by.present() && call.by.cols > 1;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const T* input = call.input.row<T>(row);
    const T* by = call.by.present() ? call.by.row<T>(call.by.rows == 1 ? 0 : row) : nullptr;
    const Vector factor =
        splat(by == nullptr || by_column ? call.factor : call.factor * hn::GetLane(load(by, 1)));
    T* output = call.output.row<T>(row);
    for (int64_t i = 0, left = call.input.cols; left > 0; i += lanes, left -= lanes) {
      const Vector scaled = hn::Mul(load(input + i, left), factor);
      store(by_column ? hn::Mul(scaled, load(by + i, left)) : scaled, output + i, left);
    }
  }
}

void gate_rows(const kernel::Gate& call, Range rows) {
  with_storage(call.gate.dtype, [&]<class T>(T) {
    with_function(call.function, [&]<class Function>(Function) { gate_rows_as<T, Function>(call, rows); });
  });
}

void differentiate_gate(const kernel::GateBackward& call, Range rows) {
  with_storage(call.gate.dtype, [&]<class T>(T) {
    with_function(call.function,
                  [&]<class Function>(Function) { differentiate_gate_as<T, Function>(call, rows); });
  });
}

void scale_rows(const kernel::Scale& call, Range rows) {
  with_storage(call.input.dtype, [&]<class T>(T) { scale_rows_as<T>(call, rows); });
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(gate_rows);
HWY_EXPORT(differentiate_gate);
HWY_EXPORT(scale_rows);

void run(ThreadPool& pool, const kernel::Gate& call) {
  for_each_row_block(pool, call.gate.rows, 2 * call.gate.cols, [&](Range rows) {
    HWY_DYNAMIC_DISPATCH(gate_rows)(call, rows);
  });
}

void run(ThreadPool& pool, const kernel::GateBackward& call) {
  for_each_row_block(pool, call.gate.rows, 2 * call.gate.cols, [&](Range rows) {
    HWY_DYNAMIC_DISPATCH(differentiate_gate)(call, rows);
  });
}

void run(ThreadPool& pool, const kernel::Scale& call) {
  for_each_row_block(pool, call.input.rows, call.input.cols, [&](Range rows) {
    HWY_DYNAMIC_DISPATCH(scale_rows)(call, rows);
  });
}

}  // namespace troupe::cpu
#endif
