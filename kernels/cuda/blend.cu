// Dropout, with the sum that follow it.
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/packs.cuh"
#include "kernels/random_bits.hpp"

namespace troupe::cuda {
namespace {

template <class T>
__global__ void blend(kernel::Blend call, kernel::Dropout dropout) {
  constexpr int size = pack_size<T>;
  const int64_t width = call.width();
  const int64_t runs = call.output.cols / width;
  const int64_t terms = call.input.cols / width;
  for_each_pack<size>(call.input.rows, width, [&](int64_t row, int64_t col, int64_t left) {
    const int32_t key = call.noise.rate > 0 ? *at<int32_t>(call.noise.keys, row) : 0;
    for (int64_t run = 0; run < runs; ++run) {
      Floats<size> output{};
      if (call.addend.data != nullptr) output = load<size>(at<T>(call.addend, row, run * width + col), left);
      for (int64_t term = 0; term < terms; ++term) {
        auto kept = load<size>(at<T>(call.input, row, term * width + col), left);
        if (call.noise.rate > 0) {
          const auto bits =
              kernel::random_bits(key, call.noise.site + run + term).from(call.first_column + col);
          TROUPE_UNROLL
          for (int i = 0; i < size; ++i) kept[i] = dropout.drops(bits[i]) ? 0 : kept[i];
        }
        for (int i = 0; i < size; ++i) output[i] = fmaf(kept[i], dropout.boost, output[i]);
      }
      store(output, at<T>(call.output, row, run * width + col), left);
    }
  });
}

}  // namespace

void run(const Queue& queue, const kernel::Blend& call) {
  with_float_type(call.input.dtype, [&]<class T>(T) {
    launch(queue, blend<T>, pack_grid(call.input.rows, call.width(), pack_size<T>), call,
           kernel::Dropout(call.noise.rate));
  });
}

}  // namespace troupe::cuda
