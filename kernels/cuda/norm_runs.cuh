// What the normalising kernels share. A team of threads takes a run: the columns that one weight spans.
#pragma once

#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/reductions.cuh"

namespace troupe::cuda {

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
Runs runs_of(const View& input, int64_t width) {
  constexpr int64_t packs_per_thread = 2;
  const int team = team_of(ceil_div(width, packs_per_thread * pack_size<T>), 1, block_size);
  const int64_t per_row = input.cols / width;
  return {input.rows * per_row, per_row, width, team, block_size / team};
}

// A block's teams take neighbouring runs, which make up a batch.
template <class T>
__device__ Share share_of(const Runs& runs, int64_t batch) {
  const int64_t run = batch * runs.teams + threadIdx.x / runs.team;
  const int64_t row = run / runs.per_row;
  return {row, (run - row * runs.per_row) * runs.width, (threadIdx.x & (runs.team - 1)) * pack_size<T>,
          runs.team * pack_size<T>, run < runs.count ? runs.width : 0};
}

// One pack of a forward call's x. If that is a sum, it is stored too.
template <class T, class Call>
__device__ __forceinline__ Pack<T, pack_size<T>> fetch_sum(const Call& call, const Share& share,
                                                           int64_t col) {
  constexpr int size = pack_size<T>;
  const int64_t left = share.width - col;
  auto pack = fetch<size>(at<T>(call.input, share.row, share.start + col), left);
  if (call.addend.data == nullptr) return pack;
  auto sum = load<size>(at<T>(call.addend, share.row, share.start + col), left);
  for (int i = 0; i < size; ++i) sum[i] += widen(pack)[i];
  pack = narrow<T>(sum);
  put(pack, at<T>(call.sum, share.row, share.start + col), left);
  return pack;
}

template <class Call>
void launch_forward(const Queue& queue, void (*kernel)(Call, Runs), const Call& call, const Runs& runs) {
  launch(queue, kernel, {ceil_div(runs.count, runs.teams), block_size, reduction_bytes}, call, runs);
}

// One team's share of the parameters' gradients, which lie side by side in whole packs.
struct Tally {
  template <int Size, class Term>
  __device__ __forceinline__ void add(int parameter, int64_t col, Term term) const {
    if (sums == nullptr) return;
    float* place = sums + parameter * padded_width + col;
    auto pack = load<Size>(place, Size);
    for (int i = 0; i < Size; ++i) pack[i] += term(i);
    store<Space::global_or_shared>(pack, place, Size);
  }

  float* sums;  // Null if the parameters are frozen.
  int64_t padded_width;
};

// Block b leaves its share of the gradients in row b of `partial_sums`. Its teams keep their tallies in
// shared memory; or, if the run is too wide for that, its one team uses that row itself.
struct Tallies {
  View partial_sums;  // Absent if the parameters are frozen.
  int64_t padded_width = 0;
  bool shared = false;
};

// Calls visit(share, tally) for each of the block's batches.
template <class T, class Visitor>
__device__ __forceinline__ void for_each_share(const Runs& runs, const Tallies& tallies, Visitor visit) {
  constexpr int size = pack_size<T>;
  const int64_t stride = tallies.partial_sums.stride;
  float* result = at<float>(tallies.partial_sums, blockIdx.x);
  constexpr size_t reduction_floats = reduction_bytes / sizeof(float);
  float* all = tallies.shared ? shared_memory<float>() + reduction_floats : result;
  const Tally tally{all + threadIdx.x / runs.team * stride, tallies.padded_width};
  const Share own = share_of<T>(runs, 0);
  for (int64_t start = 0; start < stride; start += tally.padded_width)
    for (int64_t col = own.first; col < runs.width; col += own.step)
      store<Space::global_or_shared>(Floats<size>{}, tally.sums + start + col, size);

  for (int64_t batch = blockIdx.x; batch * runs.teams < runs.count; batch += gridDim.x)
    visit(share_of<T>(runs, batch), tally);

  if (!tallies.shared) return;
  __syncthreads();
  for (int64_t col = threadIdx.x; col < stride; col += block_size) {
    float sum = 0;
    for (int team = 0; team < runs.teams; ++team) sum += all[team * stride + col];
    result[col] = sum;
  }
}

// Both gradients are optional, and the bias's comes only with the weight's.
template <class T, class Call>
void launch_backward(const Queue& queue, Scratch& scratch, void (*kernel)(Call, Runs, Tallies),
                     const Call& call, const Runs& runs, const View& weight_gradient,
                     const View& bias_gradient = {}) {
  const int64_t batches = ceil_div(runs.count, runs.teams);
  if (!weight_gradient.present())
    return launch(queue, kernel, {batches, block_size, reduction_bytes}, call, runs, Tallies{});

  const int64_t blocks = std::min(batches, 4 * multiprocessors);
  const int64_t padded_width = round_up(runs.width, pack_size<T>);
  const int64_t stride = padded_width * (bias_gradient.present() ? 2 : 1);
  const size_t with_tallies = reduction_bytes + runs.teams * stride * sizeof(float);
  const Tallies tallies{View::matrix(scratch.take<float>(blocks * stride), DType::f32, blocks, stride),
                        padded_width, with_tallies <= most_shared_bytes};
  launch(queue, kernel, {blocks, block_size, tallies.shared ? with_tallies : reduction_bytes}, call, runs,
         tallies);
  const Range cols{0, runs.width};
  add_partial_sums(queue, tallies.partial_sums.col_range(cols), weight_gradient);
  if (bias_gradient.present())
    add_partial_sums(queue, tallies.partial_sums.col_range(cols.shifted(padded_width)), bias_gradient);
}

}  // namespace troupe::cuda
