// Dropout, with the scaling and the sum that follow it.
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/packs.cuh"
#include "kernels/random_bits.hpp"

namespace troupe::cuda {
namespace {

template <class T>
__global__ void blend(kernel::Blend call, kernel::Dropout dropout) {
  constexpr int size = pack_size<T>;
  const float factor = call.scale * dropout.boost;
  for_each_pack<size>(call.input.rows, call.input.cols, [&](int64_t row, int64_t col, int64_t left) {
    Pack<T, size> addend{};
    if (call.addend.data != nullptr) addend = fetch<size>(at<T>(call.addend, row, col), left);
    auto kept = load<size>(at<T>(call.input, row, col), left);
    if (call.noise.rate > 0) {
      const kernel::RandomBits bits = kernel::random_bits(*at<int32_t>(call.noise.keys, row), call.noise.site)
                                          .from(call.first_column + col);
      TROUPE_UNROLL
      for (int i = 0; i < size; ++i) kept[i] = dropout.drops(bits[i]) ? 0 : kept[i];
    }
    auto output = widen(addend);
    for (int i = 0; i < size; ++i) output[i] = fmaf(kept[i], factor, output[i]);
    store(output, at<T>(call.output, row, col), left);
  });
}

}  // namespace

void run(const Queue& queue, const kernel::Blend& call) {
  with_float_type(call.input.dtype, [&]<class T>(T) {
    launch(queue, blend<T>, pack_grid(call.input.rows, call.input.cols, pack_size<T>), call,
           kernel::Dropout(call.noise.rate));
  });
}

}  // namespace troupe::cuda
