// A classifier's pooling and its losses on numbers.
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/reductions.cuh"

namespace troupe::cuda {
namespace {

constexpr int pooled_at_once = 8;
constexpr int scores_at_once = 4;

// A warp for each pack of a document's mean. Its threads take turns along the tokens.
__global__ void __launch_bounds__(warp_size) pool_documents(kernel::PoolRows call, int packs) {
  const int64_t document = blockIdx.x / packs;
  const int64_t col = int64_t{blockIdx.x % packs} * pooled_at_once;
  const int64_t left = call.means.cols - col;
  const int64_t begin = *at<int32_t>(call.offsets, document) - call.first_token;
  const int64_t end = *at<int32_t>(call.offsets, document + 1) - call.first_token;
  Floats<pooled_at_once> sums{};
  for (int64_t row = (begin > 0 ? begin : 0) + threadIdx.x; row < end && row < call.input.rows;
       row += warp_size) {
    const auto values = load<pooled_at_once>(call.input, row, col, left);
    TROUPE_UNROLL
    for (int i = 0; i < pooled_at_once; ++i) sums[i] += values[i];
  }
  const auto length = static_cast<float>(end > begin ? end - begin : 1);
  TROUPE_UNROLL
  for (int i = 0; i < pooled_at_once; ++i) sums[i] = reduce_in_warp(sums[i], warp_size, Sum{}) / length;
  if (threadIdx.x == 0) store(sums, at<float>(call.means, document, col), left);
}

__global__ void spread_means(kernel::PoolRowsBackward call) {
  const View output = call.input_gradient;
  for_each_pack<pooled_at_once>(output.rows, output.cols, [&](int64_t row, int64_t col, int64_t left) {
    // The last document that starts at or before the token.
    int64_t document = 0;
    for (int64_t end = call.means_gradient.rows; end - document > 1;) {
      const int64_t middle = (document + end) / 2;
      if (*at<int32_t>(call.offsets, middle) <= call.first_token + row) {
        document = middle;
      } else {
        end = middle;
      }
    }
    const auto length =
        static_cast<float>(*at<int32_t>(call.offsets, document + 1) - *at<int32_t>(call.offsets, document));
    auto values = load<pooled_at_once>(at<float>(call.means_gradient, document, col), left);
    TROUPE_UNROLL
    for (int i = 0; i < pooled_at_once; ++i) values[i] /= length;
    store(values, output, row, col, left);
  });
}

// A warp for each target.
__global__ void __launch_bounds__(warp_size) weigh_scores(kernel::ValueLoss call, double* losses) {
  const int64_t target = blockIdx.x;
  const int64_t outputs = call.scores.cols;
  const double weight =
      (call.weights.data != nullptr ? *at<float>(call.weights, target) : 1.0) / static_cast<double>(outputs);
  const double scale = weight * call.scale * (call.loss_scale != nullptr ? *call.loss_scale : 1);
  double sum = 0;
  for (int64_t col = threadIdx.x * scores_at_once; col < outputs; col += warp_size * scores_at_once) {
    const int64_t left = outputs - col;
    auto scores = load<scores_at_once>(call.scores, target, col, left);
    const auto values = load<scores_at_once>(at<float>(call.values, target, col), left);
    TROUPE_UNROLL
    for (int i = 0; i < scores_at_once; ++i) {
      const double x = scores[i];
      const double y = values[i];
      double loss = (x - y) * (x - y);
      double slope = 2 * (x - y);
      if (call.criterion == kernel::ValueCriterion::sigmoid_cross_entropy) {
        const double tail = exp(-fabs(x));
        loss = (x > 0 ? x : 0) - x * y + log1p(tail);
        slope = (x > 0 ? 1 : tail) / (1 + tail) - y;
      }
      sum += i < left ? loss : 0;
      scores[i] = static_cast<float>(slope * scale);
    }
    if (call.gradient.data != nullptr) store(scores, call.gradient, target, col, left);
  }
  sum = reduce_in_warp(sum, warp_size, Sum{});
  if (threadIdx.x == 0) losses[target] = weight * sum;
}

// One warp. `count`, if it is not null, gains the number of terms.
__global__ void __launch_bounds__(warp_size)
    total_targets(const double* terms, int64_t targets, double* total, double* count) {
  double sum = 0;
  for (int64_t target = threadIdx.x; target < targets; target += warp_size) sum += terms[target];
  sum = reduce_in_warp(sum, warp_size, Sum{});
  if (threadIdx.x != 0) return;
  *total += sum;
  if (count != nullptr) *count += static_cast<double>(targets);
}

__device__ double score_at(const View& scores, int64_t target, int64_t col) {
  return load<scores_at_once>(scores, target, col, 1)[0];
}

// A warp for each output.
__global__ void __launch_bounds__(warp_size) tally_outputs(kernel::TallyValues call) {
  const int64_t col = blockIdx.x;
  double sums[kernel::regression_sums] = {};
  for (int64_t target = threadIdx.x; target < call.scores.rows; target += warp_size) {
    const double x = score_at(call.scores, target, col);
    const double y = *at<float>(call.values, target, col);
    if (call.criterion == kernel::ValueCriterion::sigmoid_cross_entropy) {
      sums[0] += y >= 0.5 ? 1 : 0;
      sums[1] += x > 0 ? 1 : 0;
      sums[2] += y >= 0.5 && x > 0 ? 1 : 0;
      continue;
    }
    sums[kernel::sum_x] += x;
    sums[kernel::sum_y] += y;
    sums[kernel::sum_xx] += x * x;
    sums[kernel::sum_yy] += y * y;
    sums[kernel::sum_xy] += x * y;
    sums[kernel::sum_squared_error] += (x - y) * (x - y);
    sums[kernel::sum_error] += fabs(x - y);
  }
  TROUPE_UNROLL
  for (int row = 0; row < kernel::regression_sums; ++row) {
    const double total = reduce_in_warp(sums[row], warp_size, Sum{});
    if (threadIdx.x == 0 && row < call.sums.rows) *at<double>(call.sums, row, col) += total;
  }
}

// A warp for each target.
__global__ void __launch_bounds__(warp_size) mark_exact_targets(kernel::TallyValues call, double* marks) {
  const int64_t target = blockIdx.x;
  int misses = call.criterion == kernel::ValueCriterion::sigmoid_cross_entropy ? 0 : 1;
  for (int64_t col = threadIdx.x; col < call.scores.cols && misses == 0; col += warp_size)
    misses =
        (score_at(call.scores, target, col) > 0) == (*at<float>(call.values, target, col) >= 0.5F) ? 0 : 1;
  misses = reduce_in_warp(misses, warp_size, Sum{});
  if (threadIdx.x == 0) marks[target] = misses == 0 ? 1 : 0;
}

}  // namespace

void run(const Queue& queue, const kernel::PoolRows& call) {
  const int64_t packs = ceil_div(call.means.cols, pooled_at_once);
  launch(queue, pool_documents, {call.means.rows * packs, warp_size}, call, static_cast<int>(packs));
}

void run(const Queue& queue, const kernel::PoolRowsBackward& call) {
  const View& output = call.input_gradient;
  launch(queue, spread_means, pack_grid(output.rows, output.cols, pooled_at_once), call);
}

void run(const Queue& queue, Scratch& scratch, const kernel::ValueLoss& call) {
  const int64_t targets = call.scores.rows;
  auto* losses = scratch.take<double>(targets);
  launch(queue, weigh_scores, {targets, warp_size}, call, losses);
  double* const no_count = nullptr;
  if (call.loss.present())
    launch(queue, total_targets, {1, warp_size}, losses, targets, call.loss.as<double>(), no_count);
}

void run(const Queue& queue, Scratch& scratch, const kernel::TallyValues& call) {
  const int64_t targets = call.scores.rows;
  auto* marks = scratch.take<double>(targets);
  auto* totals = call.targets.as<double>();
  launch(queue, tally_outputs, {call.scores.cols, warp_size}, call);
  launch(queue, mark_exact_targets, {targets, warp_size}, call, marks);
  launch(queue, total_targets, {1, warp_size}, marks, targets, totals + 1, totals);
}

}  // namespace troupe::cuda
