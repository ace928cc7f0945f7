// RMS normalisation. A team of threads takes a run in two passes, and the second finds it in the cache.
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/reductions.cuh"

namespace troupe::cuda {
namespace {

struct Runs {
  int64_t count = 0;
  int64_t per_row = 0;
  int64_t width = 0;
  int team = 0;
  int teams = 0;  // In a block.
};

// One thread's share of a run: the packs at `first`, `first + step` and so on, below `width`.
struct Share {
  int64_t row;
  int64_t start;  // The run's first column.
  int64_t first;
  int64_t step;
  int64_t width;  // Zero for a team that is past the last run, and only joins the reductions.
};

template <class T>
Runs runs_of(const View& input, const View& weight) {
  constexpr int64_t packs_per_thread = 2;
  const int team = team_of(ceil_div(weight.cols, packs_per_thread * pack_size<T>), 1, block_size);
  const int64_t per_row = input.cols / weight.cols;
  return {input.rows * per_row, per_row, weight.cols, team, block_size / team};
}

// A block's teams take neighbouring runs, which make up a batch.
template <class T>
__device__ Share share_of(const Runs& runs, int64_t batch) {
  const int64_t run = batch * runs.teams + threadIdx.x / runs.team;
  const int64_t row = run / runs.per_row;
  return {row, (run - row * runs.per_row) * runs.width, (threadIdx.x & (runs.team - 1)) * pack_size<T>,
          runs.team * pack_size<T>, run < runs.count ? runs.width : 0};
}

__device__ float inverse_root(float squares, const Runs& runs, float epsilon) {
  return rsqrtf(squares / static_cast<float>(runs.width) + epsilon);
}

template <class T>
__global__ void __launch_bounds__(block_size) normalise(kernel::RmsNorm call, Runs runs) {
  constexpr int size = pack_size<T>;
  const Share share = share_of<T>(runs, blockIdx.x);
  const auto in = [&](const View& view) { return at<T>(view, share.row, share.start); };
  const bool adds = call.addend.data != nullptr;

  float squares = 0;
  for (int64_t col = share.first; col < share.width; col += share.step) {
    const int64_t left = share.width - col;
    auto pack = fetch<size>(in(call.input) + col, left);
    if (adds) {
      auto sum = load<size>(in(call.addend) + col, left);
      for (int i = 0; i < size; ++i) sum[i] += widen(pack)[i];
      pack = narrow<T>(sum);
      put(pack, in(call.sum) + col, left);
    }
    const auto x = widen(pack);
    for (int i = 0; i < size; ++i) squares = fmaf(x[i], x[i], squares);
  }
  const float scale = inverse_root(reduce(squares, runs.team, Sum{}), runs, call.epsilon);

  const T* source = adds ? in(call.sum) : in(call.input);
  for (int64_t col = share.first; col < share.width; col += share.step) {
    const int64_t left = share.width - col;
    const auto x = fetch<size>(source + col, left);
    auto y = load<size>(at<T>(call.weight, 0, col), left);
    for (int i = 0; i < size; ++i) y[i] *= widen(x)[i] * scale;
    store(y, in(call.output) + col, left);
  }
}

// Adds the run's share of the weight's gradient to `tally`, which holds whole packs.
template <class T>
__device__ void differentiate_run(const kernel::RmsNormBackward& call, const Runs& runs, const Share& share,
                                  float* tally) {
  constexpr int size = pack_size<T>;
  const auto in = [&](const View& view) { return at<T>(view, share.row, share.start); };

  float squares = 0;
  float overlap = 0;
  for (int64_t col = share.first; col < share.width; col += share.step) {
    const int64_t left = share.width - col;
    const auto x = fetch<size>(in(call.input) + col, left);
    const auto incoming = fetch<size>(in(call.output_gradient) + col, left);
    const auto weight = load<size>(at<T>(call.weight, 0, col), left);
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
    const auto weight = load<size>(at<T>(call.weight, 0, col), left);
    auto sums = load<size>(tally + col, size);
    auto outgoing = widen(carried);
    for (int i = 0; i < size; ++i) {
      const float normal = widen(x)[i] * scale;
      outgoing[i] += (widen(incoming)[i] * weight[i] - normal * mean_overlap) * scale;
      sums[i] += widen(incoming)[i] * normal;
    }
    store(outgoing, in(call.input_gradient) + col, left);
    store(sums, tally + col, size);
  }
}

// Block b leaves its share of the weight's gradient in row b of `partial_sums`. Its teams keep their tallies
// in shared memory; or, if the run is too wide for that, its one team uses that row itself.
template <class T>
__global__ void __launch_bounds__(block_size)
    differentiate(kernel::RmsNormBackward call, Runs runs, View partial_sums, bool shared_tallies) {
  constexpr int size = pack_size<T>;
  float* result = at<float>(partial_sums, blockIdx.x);
  float* tallies = shared_tallies ? shared_memory<float>() + reduction_bytes / sizeof(float) : result;
  float* tally = tallies + threadIdx.x / runs.team * partial_sums.stride;
  const Share own = share_of<T>(runs, 0);
  for (int64_t col = own.first; col < runs.width; col += own.step) store(Floats<size>{}, tally + col, size);

  for (int64_t batch = blockIdx.x; batch * runs.teams < runs.count; batch += gridDim.x)
    differentiate_run<T>(call, runs, share_of<T>(runs, batch), tally);

  if (!shared_tallies) return;
  __syncthreads();
  for (int64_t col = threadIdx.x; col < runs.width; col += block_size) {
    float sum = 0;
    for (int team = 0; team < runs.teams; ++team) sum += tallies[team * partial_sums.stride + col];
    result[col] = sum;
  }
}

}  // namespace

void run(const Queue& queue, const kernel::RmsNorm& call) {
  with_float_type(call.input.dtype, [&]<class T>(T) {
    const Runs runs = runs_of<T>(call.input, call.weight);
    launch(queue, normalise<T>, {ceil_div(runs.count, runs.teams), block_size, reduction_bytes}, call, runs);
  });
}

void run(const Queue& queue, Scratch& scratch, const kernel::RmsNormBackward& call) {
  with_float_type(call.input.dtype, [&]<class T>(T) {
    const Runs runs = runs_of<T>(call.input, call.weight);
    const int64_t blocks = std::min(ceil_div(runs.count, runs.teams), 4 * multiprocessors);
    const int64_t stride = round_up(runs.width, pack_size<T>);
    const View partial_sums{scratch.take<float>(blocks * stride), DType::f32, blocks, runs.width, stride};
    const size_t with_tallies = reduction_bytes + runs.teams * stride * sizeof(float);
    const bool shared_tallies = with_tallies <= most_shared_bytes;
    launch(queue, differentiate<T>, {blocks, block_size, shared_tallies ? with_tallies : reduction_bytes},
           call, runs, partial_sums, shared_tallies);
    add_partial_sums(queue, partial_sums, call.weight_gradient);
  });
}

}  // namespace troupe::cuda
