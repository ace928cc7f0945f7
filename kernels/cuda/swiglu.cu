// The gated activation and its derivative.
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/exponential.cuh"
#include "kernels/cuda/packs.cuh"

namespace troupe::cuda {
namespace {

// The quick division errs by two units in the last place, and gives zero for a huge divisor.
__device__ float sigmoid(float x) { return __fdividef(1, 1 + exponential(-x)); }

template <class T>
__global__ void apply_gate(kernel::SwiGlu call) {
  constexpr int size = pack_size<T>;
  const int64_t width = call.output.cols;
  for_each_pack<size>(call.output.rows, width, [&](int64_t row, int64_t col, int64_t left) {
    const auto gates = fetch<size>(at<T>(call.gate_up, row, col), left);
    auto output = load<size>(at<T>(call.gate_up, row, width + col), left);
    const auto gate = widen(gates);
    for (int i = 0; i < size; ++i) output[i] *= gate[i] * sigmoid(gate[i]);
    store(output, at<T>(call.output, row, col), left);
  });
}

template <class T>
__global__ void differentiate_gate(kernel::SwiGluBackward call) {
  constexpr int size = pack_size<T>;
  const int64_t width = call.output_gradient.cols;
  for_each_pack<size>(call.output_gradient.rows, width, [&](int64_t row, int64_t col, int64_t left) {
    const auto gates = fetch<size>(at<T>(call.gate_up, row, col), left);
    const auto ups = fetch<size>(at<T>(call.gate_up, row, width + col), left);
    const auto incoming = load<size>(at<T>(call.output_gradient, row, col), left);
    const auto gate = widen(gates);
    const auto up = widen(ups);
    Floats<size> gate_gradient;
    Floats<size> up_gradient;
    for (int i = 0; i < size; ++i) {
      const float open = sigmoid(gate[i]);
      gate_gradient[i] = incoming[i] * up[i] * open * (1 + gate[i] * (1 - open));
      up_gradient[i] = incoming[i] * (gate[i] * open);
    }
    store(gate_gradient, at<T>(call.gate_up_gradient, row, col), left);
    store(up_gradient, at<T>(call.gate_up_gradient, row, width + col), left);
  });
}

}  // namespace

void run(const Queue& queue, const kernel::SwiGlu& call) {
  with_float_type(call.output.dtype, [&]<class T>(T) {
    launch(queue, apply_gate<T>, pack_grid(call.output.rows, call.output.cols, pack_size<T>), call);
  });
}

void run(const Queue& queue, const kernel::SwiGluBackward& call) {
  const View& incoming = call.output_gradient;
  with_float_type(incoming.dtype, [&]<class T>(T) {
    launch(queue, differentiate_gate<T>, pack_grid(incoming.rows, incoming.cols, pack_size<T>), call);
  });
}

}  // namespace troupe::cuda
