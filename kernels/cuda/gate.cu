// The gated activations and their derivatives.
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/functions.cuh"
#include "kernels/cuda/packs.cuh"

namespace troupe::cuda {
namespace {

template <class T>
__global__ void apply_gate(kernel::Gate call) {
  constexpr int size = pack_size<T>;
  for_each_pack<size>(call.gate.rows, call.gate.cols, [&](int64_t row, int64_t col, int64_t left) {
    const auto gates = fetch<size>(at<T>(call.gate, row, col), left);
    auto output = load<size>(at<T>(call.up, row, col), left);
    const auto gate = widen(gates);
    with_function(call.function, [&](auto function) {
      TROUPE_UNROLL
      for (int i = 0; i < size; ++i) output[i] *= function.value(gate[i]);
    });
    store(output, at<T>(call.output, row, col), left);
  });
}

template <class T>
__global__ void differentiate_gate(kernel::GateBackward call) {
  constexpr int size = pack_size<T>;
  for_each_pack<size>(call.gate.rows, call.gate.cols, [&](int64_t row, int64_t col, int64_t left) {
    const auto gates = fetch<size>(at<T>(call.gate, row, col), left);
    const auto ups = fetch<size>(at<T>(call.up, row, col), left);
    const auto incoming = fetch<size>(at<T>(call.output_gradient, row, col), left);
    Floats<size> gate_gradient{};
    Floats<size> up_gradient{};
    with_function(call.function, [&](auto function) {
      TROUPE_UNROLL
      for (int i = 0; i < size; ++i) {
        gate_gradient[i] = widen(incoming)[i] * widen(ups)[i] * function.slope(widen(gates)[i]);
        up_gradient[i] = widen(incoming)[i] * function.value(widen(gates)[i]);
      }
    });
    store(gate_gradient, at<T>(call.gate_gradient, row, col), left);
    store(up_gradient, at<T>(call.up_gradient, row, col), left);
  });
}

}  // namespace

void run(const Queue& queue, const kernel::Gate& call) {
  with_float_type(call.gate.dtype, [&]<class T>(T) {
    launch(queue, apply_gate<T>, pack_grid(call.gate.rows, call.gate.cols, pack_size<T>), call);
  });
}

void run(const Queue& queue, const kernel::GateBackward& call) {
  with_float_type(call.gate.dtype, [&]<class T>(T) {
    launch(queue, differentiate_gate<T>, pack_grid(call.gate.rows, call.gate.cols, pack_size<T>), call);
  });
}

}  // namespace troupe::cuda
