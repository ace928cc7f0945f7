// The activation functions that have no gate, and their derivatives.
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/functions.cuh"
#include "kernels/cuda/packs.cuh"

namespace troupe::cuda {
namespace {

template <class T>
__global__ void activate(kernel::Activate call) {
  constexpr int size = pack_size<T>;
  for_each_pack<size>(call.input.rows, call.input.cols, [&](int64_t row, int64_t col, int64_t left) {
    auto values = load<size>(at<T>(call.input, row, col), left);
    with_function(call.function, [&](auto function) {
      TROUPE_UNROLL
      for (int i = 0; i < size; ++i) values[i] = function.value(values[i]);
    });
    store(values, at<T>(call.output, row, col), left);
  });
}

template <class T>
__global__ void differentiate_activation(kernel::ActivateBackward call) {
  constexpr int size = pack_size<T>;
  for_each_pack<size>(call.input.rows, call.input.cols, [&](int64_t row, int64_t col, int64_t left) {
    const auto inputs = fetch<size>(at<T>(call.input, row, col), left);
    auto gradient = load<size>(at<T>(call.output_gradient, row, col), left);
    const auto x = widen(inputs);
    with_function(call.function, [&](auto function) {
      TROUPE_UNROLL
      for (int i = 0; i < size; ++i) gradient[i] *= function.slope(x[i]);
    });
    store(gradient, at<T>(call.input_gradient, row, col), left);
  });
}

}  // namespace

void run(const Queue& queue, const kernel::Activate& call) {
  with_float_type(call.input.dtype, [&]<class T>(T) {
    launch(queue, activate<T>, pack_grid(call.input.rows, call.input.cols, pack_size<T>), call);
  });
}

void run(const Queue& queue, const kernel::ActivateBackward& call) {
  with_float_type(call.input.dtype, [&]<class T>(T) {
    launch(queue, differentiate_activation<T>, pack_grid(call.input.rows, call.input.cols, pack_size<T>),
           call);
  });
}

}  // namespace troupe::cuda
