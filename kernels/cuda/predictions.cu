// Counts a classifier's predictions: one launch finds them, and in a second each class counts its own.
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/reductions.cuh"

namespace troupe::cuda {
namespace {

struct Least {
  __device__ int operator()(int a, int b) const { return a < b ? a : b; }
};

constexpr int logits_at_once = 4;

// A team, no wider than a warp, for each target.
__global__ void __launch_bounds__(block_size) predict(View logits, int team, int32_t* predictions) {
  const int64_t target = (int64_t{blockIdx.x} * block_size + threadIdx.x) / team;
  const auto member = static_cast<int>(threadIdx.x % team);
  const int classes = target < logits.rows ? static_cast<int>(logits.cols) : 0;
  float largest = -INFINITY;
  int first = INT32_MAX;
  for (int col = member * logits_at_once; col < classes; col += team * logits_at_once) {
    const auto values = load<logits_at_once>(logits, target, col, classes - col);
    TROUPE_UNROLL
    for (int i = 0; i < logits_at_once; ++i) {
      if (col + i < classes && (values[i] > largest || (values[i] == largest && col + i < first))) {
        largest = values[i];
        first = col + i;
      }
    }
  }
  const float overall = reduce_in_warp(largest, team, Largest{});
  first = reduce_in_warp(largest == overall ? first : INT32_MAX, team, Least{});
  if (member == 0 && classes > 0) predictions[target] = first < classes ? first : 0;
}

// A warp for each class.
__global__ void __launch_bounds__(warp_size)
    count(kernel::CountPredictions call, const int32_t* predictions) {
  const auto own = static_cast<int32_t>(blockIdx.x);
  int counts[3] = {};
  for (int64_t target = threadIdx.x; target < call.logits.rows; target += warp_size) {
    const bool labelled = *at<int32_t>(call.labels, target) == own;
    const bool predicted = predictions[target] == own;
    counts[0] += labelled ? 1 : 0;
    counts[1] += predicted ? 1 : 0;
    counts[2] += labelled && predicted ? 1 : 0;
  }
  TROUPE_UNROLL
  for (int row = 0; row < 3; ++row) {
    const int total = reduce_in_warp(counts[row], warp_size, Sum{});
    if (threadIdx.x == 0) *at<double>(call.counts, row, own) += total;
  }
}

}  // namespace

void run(const Queue& queue, Scratch& scratch, const kernel::CountPredictions& call) {
  const View& logits = call.logits;
  auto* predictions = scratch.take<int32_t>(logits.rows);
  const int team = team_of(ceil_div(logits.cols, logits_at_once), 1, warp_size);
  launch(queue, predict, {ceil_div(logits.rows * team, block_size)}, logits, team, predictions);
  launch(queue, count, {logits.cols, warp_size}, call, predictions);
}

}  // namespace troupe::cuda
