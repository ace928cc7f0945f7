// RMS normalisation of rows that several ranks share, and the sums that they exchange for it.
#include "kernels/cuda/norm_runs.cuh"

namespace troupe::cuda {
namespace {

template <class T>
__global__ void __launch_bounds__(block_size) dot_rows(kernel::RowDot call, Runs runs) {
  constexpr int size = pack_size<T>;
  const Share share = share_of<T>(runs, blockIdx.x);
  float sum = 0;
  for (int64_t col = share.first; col < share.width; col += share.step) {
    const int64_t left = share.width - col;
    const auto a = fetch<size>(at<T>(call.a, share.row, col), left);
    auto b = load<size>(at<T>(call.b, share.row, col), left);
    if (call.weight.data != nullptr) {
      const auto weight = load<size>(at<T>(call.weight, 0, col), left);
      for (int i = 0; i < size; ++i) b[i] *= weight[i];
    }
    for (int i = 0; i < size; ++i) sum = fmaf(widen(a)[i], b[i], sum);
  }
  sum = reduce(sum, runs.team, Sum{});
  if (share.first == 0 && share.width > 0) store(Floats<4>{{sum}}, call.output, share.row, 0, 1);
}

__device__ __forceinline__ float whole_inverse_root(const kernel::SplitRmsNorm& call, int64_t row) {
  return rsqrtf(*at<float>(call.squares, row) / static_cast<float>(call.whole_width) + call.epsilon);
}

template <class T>
__global__ void normalise_split(kernel::SplitRmsNorm call) {
  constexpr int size = pack_size<T>;
  for_each_pack<size>(call.input.rows, call.input.cols, [&](int64_t row, int64_t col, int64_t left) {
    const auto x = fetch<size>(at<T>(call.input, row, col), left);
    auto y = load<size>(at<T>(call.weight, 0, col), left);
    const float scale = whole_inverse_root(call, row);
    for (int i = 0; i < size; ++i) y[i] *= widen(x)[i] * scale;
    store(y, at<T>(call.output, row, col), left);
  });
}

template <class T>
__global__ void __launch_bounds__(block_size)
    differentiate_split_norm(kernel::SplitRmsNormBackward call, Runs runs, Tallies tallies) {
  constexpr int size = pack_size<T>;
  const kernel::SplitRmsNorm& forward = call.forward;
  for_each_share<T>(runs, tallies, [&](const Share& share, const Tally& tally) {
    if (share.width == 0) return;
    const float scale = whole_inverse_root(forward, share.row);
    const float overlap = *at<float>(call.dots, share.row) * scale / static_cast<float>(forward.whole_width);
    for (int64_t col = share.first; col < share.width; col += share.step) {
      const int64_t left = share.width - col;
      const auto x = fetch<size>(at<T>(forward.input, share.row, col), left);
      const auto incoming = fetch<size>(at<T>(call.output_gradient, share.row, col), left);
      auto outgoing = load<size>(at<T>(forward.weight, 0, col), left);
      for (int i = 0; i < size; ++i)
        outgoing[i] = (widen(incoming)[i] * outgoing[i] - widen(x)[i] * scale * overlap) * scale;
      store(outgoing, at<T>(call.input_gradient, share.row, col), left);
      tally.add<size>(0, col, [&](int i) { return widen(incoming)[i] * (widen(x)[i] * scale); });
    }
  });
}

}  // namespace

void run(const Queue& queue, const kernel::RowDot& call) {
  with_float_type(call.a.dtype, [&]<class T>(T) {
    launch_forward(queue, dot_rows<T>, call, runs_of<T>(call.a, call.a.cols));
  });
}

void run(const Queue& queue, const kernel::SplitRmsNorm& call) {
  with_float_type(call.input.dtype, [&]<class T>(T) {
    launch(queue, normalise_split<T>, pack_grid(call.input.rows, call.input.cols, pack_size<T>), call);
  });
}

void run(const Queue& queue, Scratch& scratch, const kernel::SplitRmsNormBackward& call) {
  const View& input = call.forward.input;
  with_float_type(input.dtype, [&]<class T>(T) {
    launch_backward<T>(queue, scratch, differentiate_split_norm<T>, call, runs_of<T>(input, input.cols),
                       call.weight_gradient);
  });
}

}  // namespace troupe::cuda
