// RMS normalisation. A team of threads takes a run in two passes, and the second finds it in the cache.
#include "kernels/cuda/norm_runs.cuh"

namespace troupe::cuda {
namespace {

__device__ float inverse_root(float squares, const Runs& runs, float epsilon) {
  return rsqrtf(squares / static_cast<float>(runs.width) + epsilon);
}

template <class T, class Call>
__device__ __forceinline__ Floats<pack_size<T>> offset_weight(const Call& call, int64_t col, int64_t left) {
  auto weight = load<pack_size<T>>(at<T>(call.weight, 0, col), left);
  for (int i = 0; i < pack_size<T>; ++i) weight[i] += call.weight_offset;
  return weight;
}

template <class T>
__global__ void __launch_bounds__(block_size) normalise(kernel::RmsNorm call, Runs runs) {
  constexpr int size = pack_size<T>;
  const Share share = share_of<T>(runs, blockIdx.x);
  const auto in = [&](const View& view) { return at<T>(view, share.row, share.start); };
  const bool adds = call.addend.data != nullptr;

  float squares = 0;
  for (int64_t col = share.first; col < share.width; col += share.step) {
    const auto x = widen(fetch_sum<T>(call, share, col));
    for (int i = 0; i < size; ++i) squares = fmaf(x[i], x[i], squares);
  }
  const float scale = inverse_root(reduce(squares, runs.team, Sum{}), runs, call.epsilon);

  const T* source = adds ? in(call.sum) : in(call.input);
  for (int64_t col = share.first; col < share.width; col += share.step) {
    const int64_t left = share.width - col;
    const auto x = fetch<size>(source + col, left);
    auto y = offset_weight<T>(call, col, left);
    for (int i = 0; i < size; ++i) y[i] *= widen(x)[i] * scale;
    store(y, in(call.output) + col, left);
  }
}

template <class T>
__device__ void differentiate_run(const kernel::RmsNormBackward& call, const Runs& runs, const Share& share,
                                  const Tally& tally) {
  constexpr int size = pack_size<T>;
  const auto in = [&](const View& view) { return at<T>(view, share.row, share.start); };

  float squares = 0;
  float overlap = 0;
  for (int64_t col = share.first; col < share.width; col += share.step) {
    const int64_t left = share.width - col;
    const auto x = fetch<size>(in(call.input) + col, left);
    const auto incoming = fetch<size>(in(call.output_gradient) + col, left);
    const auto weight = offset_weight<T>(call, col, left);
    for (int i = 0; i < size; ++i) {
      squares = fmaf(widen(x)[i], widen(x)[i], squares);
      overlap = fmaf(widen(incoming)[i] * weight[i], widen(x)[i], overlap);
    }
  }
  const float scale = inverse_root(reduce(squares, runs.team, Sum{}), runs, call.epsilon);
  const float mean_overlap = reduce(overlap, runs.team, Sum{}) * scale / static_cast<float>(runs.width);

  for (int64_t col = share.first; col < share.width; col += share.step) {
    const int64_t left = share.width - col;
    Pack<T, size> carried{};
    if (call.carried_gradient.data != nullptr) carried = fetch<size>(in(call.carried_gradient) + col, left);
    const auto x = fetch<size>(in(call.input) + col, left);
    const auto incoming = fetch<size>(in(call.output_gradient) + col, left);
    const auto weight = offset_weight<T>(call, col, left);
    auto outgoing = widen(carried);
    for (int i = 0; i < size; ++i) {
      const float normal = widen(x)[i] * scale;
      outgoing[i] += (widen(incoming)[i] * weight[i] - normal * mean_overlap) * scale;
    }
    store(outgoing, in(call.input_gradient) + col, left);
    tally.add<size>(0, col, [&](int i) { return widen(incoming)[i] * (widen(x)[i] * scale); });
  }
}

template <class T>
__global__ void __launch_bounds__(block_size)
    differentiate(kernel::RmsNormBackward call, Runs runs, Tallies tallies) {
  for_each_share<T>(runs, tallies, [&](const Share& share, const Tally& tally) {
    differentiate_run<T>(call, runs, share, tally);
  });
}

}  // namespace

void run(const Queue& queue, const kernel::RmsNorm& call) {
  with_float_type(call.input.dtype, [&]<class T>(T) {
    launch_forward(queue, normalise<T>, call, runs_of<T>(call.input, call.weight.cols));
  });
}

void run(const Queue& queue, Scratch& scratch, const kernel::RmsNormBackward& call) {
  with_float_type(call.input.dtype, [&]<class T>(T) {
    launch_backward<T>(queue, scratch, differentiate<T>, call, runs_of<T>(call.input, call.weight.cols),
                       call.weight_gradient);
  });
}

}  // namespace troupe::cuda
