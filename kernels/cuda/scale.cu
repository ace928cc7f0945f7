// Scaling by a number, a row, a column or a matrix.
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/packs.cuh"

namespace troupe::cuda {
namespace {

template <class T>
__global__ void scale_elements(kernel::Scale call) {
  constexpr int size = pack_size<T>;
  for_each_pack<size>(call.input.rows, call.input.cols, [&](int64_t row, int64_t col, int64_t left) {
    const auto inputs = fetch<size>(at<T>(call.input, row, col), left);
    const int64_t by_row = call.by.rows == 1 ? 0 : row;
    Floats<size> values;
    if (call.by.data != nullptr && call.by.cols > 1) {
      values = load<size>(at<T>(call.by, by_row, col), left);
    } else {
      const float by = call.by.data != nullptr ? load<size>(at<T>(call.by, by_row), 1)[0] : 1;
      for (int i = 0; i < size; ++i) values[i] = by;
    }
    for (int i = 0; i < size; ++i) values[i] *= widen(inputs)[i] * call.factor;
    store(values, at<T>(call.output, row, col), left);
  });
}

}  // namespace

void run(const Queue& queue, const kernel::Scale& call) {
  with_float_type(call.input.dtype, [&]<class T>(T) {
    launch(queue, scale_elements<T>, pack_grid(call.input.rows, call.input.cols, pack_size<T>), call);
  });
}

}  // namespace troupe::cuda
