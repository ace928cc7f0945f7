// The kernels of objectives on whole documents. But for the sums, a thread takes one target or one example.
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/reductions.cuh"
#include "kernels/objective_rules.hpp"

namespace troupe::cuda {
namespace {

__global__ void __launch_bounds__(block_size) score_targets(const TROUPE_IN_PLACE kernel::TargetScores call) {
  for_each_pack<1>(1, call.scores.rows,
                   [&](int64_t /*row*/, int64_t target, int64_t /*left*/) { score_target(call, target); });
}

// A warp for each document and column.
__global__ void __launch_bounds__(warp_size) sum_targets(const TROUPE_IN_PLACE kernel::SumTargets call) {
  const int64_t document = blockIdx.x / call.sums.cols;
  const int64_t col = blockIdx.x % call.sums.cols;
  const Range rows = rows_of_document(call, document);
  double sum = 0;
  TROUPE_KEEP_LOOP
  for (int64_t row = rows.begin + threadIdx.x; row < rows.end; row += warp_size)
    sum += load<4>(call.values, row, col, 1)[0];
  sum = reduce_in_warp(sum, warp_size, Sum{});
  if (threadIdx.x == 0) *at<double>(call.sums, document, col) += sum;
}

__global__ void __launch_bounds__(block_size, 1)
    rate_examples(const TROUPE_IN_PLACE kernel::PreferenceLoss call) {
  for_each_pack<1>(1, examples_in(call),
                   [&](int64_t /*row*/, int64_t example, int64_t /*left*/) { rate_example(call, example); });
}

__global__ void __launch_bounds__(block_size) rate_tokens(const TROUPE_IN_PLACE kernel::PolicyLoss call) {
  for_each_pack<1>(1, call.scores.rows,
                   [&](int64_t /*row*/, int64_t target, int64_t /*left*/) { rate_token(call, target); });
}

}  // namespace

void run(const Queue& queue, const kernel::TargetScores& call) {
  launch(queue, score_targets, pack_grid(1, call.scores.rows, 1), call);
}

void run(const Queue& queue, const kernel::SumTargets& call) {
  launch(queue, sum_targets, {call.sums.size(), warp_size}, call);
}

void run(const Queue& queue, const kernel::PreferenceLoss& call) {
  launch(queue, rate_examples, pack_grid(1, examples_in(call), 1), call);
}

void run(const Queue& queue, const kernel::PolicyLoss& call) {
  launch(queue, rate_tokens, pack_grid(1, call.scores.rows, 1), call);
}

}  // namespace troupe::cuda
