// Layer normalisation. A team of threads takes a row in three passes, and the later ones find it in the
// cache. The variance is summed around the mean, so an offset cannot cancel it.
#include "kernels/cuda/norm_runs.cuh"

namespace troupe::cuda {
namespace {

// The whole block must call it.
__device__ float mean_of(float own_sum, const Runs& runs) {
  return reduce(own_sum, runs.team, Sum{}) / static_cast<float>(runs.width);
}

template <class T, int Size>
__device__ __forceinline__ float sum_of(const Pack<T, Size>& pack) {
  const auto x = widen(pack);
  float sum = 0;
  for (int i = 0; i < Size; ++i) sum += x[i];
  return sum;
}

// Zero from `left` on.
template <class T, int Size>
__device__ __forceinline__ Floats<Size> centred(const Pack<T, Size>& pack, float mean, int64_t left) {
  auto x = widen(pack);
  for (int i = 0; i < Size; ++i) x[i] = i < left ? x[i] - mean : 0;
  return x;
}

template <class T>
__global__ void __launch_bounds__(block_size) normalise_layer(kernel::LayerNorm call, Runs runs) {
  constexpr int size = pack_size<T>;
  const Share share = share_of<T>(runs, blockIdx.x);

  float sum = 0;
  for (int64_t col = share.first; col < share.width; col += share.step)
    sum += sum_of(fetch_sum<T>(call, share, col));
  const float mean = mean_of(sum, runs);

  const T* source = at<T>(call.input, share.row);
  if (call.addend.data != nullptr) source = at<T>(call.sum, share.row);
  float squares = 0;
  for (int64_t col = share.first; col < share.width; col += share.step) {
    const int64_t left = share.width - col;
    const auto x = centred(fetch<size>(source + col, left), mean, left);
    for (int i = 0; i < size; ++i) squares = fmaf(x[i], x[i], squares);
  }
  const float scale = rsqrtf(mean_of(squares, runs) + call.epsilon);

  for (int64_t col = share.first; col < share.width; col += share.step) {
    const int64_t left = share.width - col;
    const auto x = fetch<size>(source + col, left);
    const auto weight = fetch<size>(at<T>(call.weight, 0, col), left);
    Floats<size> y{};
    if (call.bias.data != nullptr) y = load<size>(at<T>(call.bias, 0, col), left);
    for (int i = 0; i < size; ++i) y[i] = fmaf((widen(x)[i] - mean) * scale, widen(weight)[i], y[i]);
    store(y, at<T>(call.output, share.row, col), left);
  }
}

// With n the normalised row and g = output_gradient · weight, the derivative is
// scale · (g - mean(g) - n · mean(g · n)).
template <class T>
__device__ __forceinline__ void differentiate_row(const kernel::LayerNormBackward& call, const Runs& runs,
                                                  const Share& share, const Tally& tally) {
  constexpr int size = pack_size<T>;
  const auto read = [&](const View& view, int64_t row, int64_t col) {
    return fetch<size>(at<T>(view, row, col), share.width - col);
  };

  float sum = 0;
  for (int64_t col = share.first; col < share.width; col += share.step)
    sum += sum_of(read(call.input, share.row, col));
  const float mean = mean_of(sum, runs);

  float squares = 0;
  float shift = 0;
  float overlap = 0;
  for (int64_t col = share.first; col < share.width; col += share.step) {
    const auto incoming = read(call.output_gradient, share.row, col);
    const auto weight = read(call.weight, 0, col);
    const auto x = centred(read(call.input, share.row, col), mean, share.width - col);
    for (int i = 0; i < size; ++i) {
      const float weighted = widen(incoming)[i] * widen(weight)[i];
      squares = fmaf(x[i], x[i], squares);
      shift += weighted;
      overlap = fmaf(weighted, x[i], overlap);
    }
  }
  const float scale = rsqrtf(mean_of(squares, runs) + call.epsilon);
  shift = mean_of(shift, runs);
  overlap = mean_of(overlap, runs) * scale;

  for (int64_t col = share.first; col < share.width; col += share.step) {
    Pack<T, size> carried{};
    if (call.carried_gradient.data != nullptr) carried = read(call.carried_gradient, share.row, col);
    const auto x = read(call.input, share.row, col);
    const auto weight = read(call.weight, 0, col);
    const auto incoming = widen(read(call.output_gradient, share.row, col));
    auto outgoing = widen(carried);
    Floats<size> normal;
    for (int i = 0; i < size; ++i) {
      normal[i] = (widen(x)[i] - mean) * scale;
      outgoing[i] += (incoming[i] * widen(weight)[i] - shift - normal[i] * overlap) * scale;
    }
    store(outgoing, at<T>(call.input_gradient, share.row, col), share.width - col);
    tally.add<size>(0, col, [&](int i) { return incoming[i] * normal[i]; });
    if (call.bias_gradient.data != nullptr) tally.add<size>(1, col, [&](int i) { return incoming[i]; });
  }
}

template <class T>
__global__ void __launch_bounds__(block_size)
    differentiate_layer_norm(kernel::LayerNormBackward call, Runs runs, Tallies tallies) {
  for_each_share<T>(runs, tallies, [&](const Share& share, const Tally& tally) {
    differentiate_row<T>(call, runs, share, tally);
  });
}

}  // namespace

void run(const Queue& queue, const kernel::LayerNorm& call) {
  with_float_type(call.input.dtype, [&]<class T>(T) {
    launch_forward(queue, normalise_layer<T>, call, runs_of<T>(call.input, call.weight.cols));
  });
}

void run(const Queue& queue, Scratch& scratch, const kernel::LayerNormBackward& call) {
  with_float_type(call.input.dtype, [&]<class T>(T) {
    launch_backward<T>(queue, scratch, differentiate_layer_norm<T>, call,
                       runs_of<T>(call.input, call.weight.cols), call.weight_gradient, call.bias_gradient);
  });
}

}  // namespace troupe::cuda
