// Rotary position embeddings.
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/packs.cuh"

namespace troupe::cuda {
namespace {

// In f64 and in half turns, which is exact to f32 at any position and, unlike sincosf, needs no local memory.
__global__ void tabulate_angles(kernel::RopeAngles call) {
  constexpr double inverse_pi = 0.318309886183790671538;
  const int64_t half = call.frequencies.cols;
  for_each_pack<1>(call.angles.rows, half, [&](int64_t row, int64_t col, int64_t /*left*/) {
    const float angle =
        static_cast<float>(*at<int32_t>(call.positions, row)) * *at<float>(call.frequencies, 0, col);
    double sine = 0;
    double cosine = 0;
    sincospi(angle * inverse_pi, &sine, &cosine);
    *at<float>(call.angles, row, col) = static_cast<float>(call.scale * cosine);
    *at<float>(call.angles, row, half + col) = static_cast<float>(call.scale * sine);
  });
}

template <class T>
__global__ void rotate(kernel::Rope call, int64_t heads) {
  constexpr int size = pack_size<T>;
  const int64_t half = call.angles.cols / 2;
  const float direction = call.inverse ? -1 : 1;
  for_each_pack<size>(call.heads.rows * heads, half, [&](int64_t head, int64_t col, int64_t left) {
    const int64_t token = head / heads;
    T* pair = at<T>(call.heads, token, (head - token * heads) * call.head_size + col);
    const auto x = fetch<size>(pair, left);
    const auto y = fetch<size>(pair + half, left);
    const auto cosine = load<size>(at<float>(call.angles, token, col), left);
    const auto sine = load<size>(at<float>(call.angles, token, half + col), left);
    Floats<size> first;
    Floats<size> second;
    for (int i = 0; i < size; ++i) {
      first[i] = widen(x)[i] * cosine[i] - widen(y)[i] * (direction * sine[i]);
      second[i] = widen(y)[i] * cosine[i] + widen(x)[i] * (direction * sine[i]);
    }
    store(first, pair, left);
    store(second, pair + half, left);
  });
}

}  // namespace

void run(const Queue& queue, const kernel::RopeAngles& call) {
  launch(queue, tabulate_angles, pack_grid(call.angles.rows, call.frequencies.cols, 1), call);
}

void run(const Queue& queue, const kernel::Rope& call) {
  const int64_t heads = call.heads.cols / call.head_size;
  with_float_type(call.heads.dtype, [&]<class T>(T) {
    launch(queue, rotate<T>, pack_grid(call.heads.rows * heads, call.angles.cols / 2, pack_size<T>), call,
           heads);
  });
}

}  // namespace troupe::cuda
