// The activation functions that have no gate, and their derivatives.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/activate.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/functions-inl.hpp"
#include "kernels/cpu/tasks.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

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
