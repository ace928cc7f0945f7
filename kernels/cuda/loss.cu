// Cross-entropy: each part's softmax statistics, then the loss and its derivative. The logits are read twice
// and written once, and read once more for the moments.
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/exponential.cuh"
#include "kernels/cuda/index_check.cuh"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/reductions.cuh"

namespace troupe::cuda {
namespace {

// A chunk may have only two targets per multiprocessor, so a target's block is as large as can be.
constexpr int most_threads = 1024;

// What the derivative needs of one target: softmax · scale = exp(logit - largest) · factor.
struct alignas(16) Slope {
  float largest;
  float factor;
  float scale;
  int32_t label;
};

// What a logit counts as, and the slope of that.
struct UncappedLogit {
  __device__ static float value(float logit) { return logit; }
  __device__ static float slope(float /*logit*/) { return 1; }
};

struct CappedLogit {
  __device__ float bend(float logit) const { return tanhf(logit * inverse); }
  // A plain product could be fused with the next sum in one kernel, and be rounded in the other.
  __device__ float value(float logit) const { return fmaf(bend(logit), cap, 0); }
  __device__ float slope(float logit) const {
    const float bent = bend(logit);
    return fmaf(-bent, bent, 1);
  }

  float cap;
  float inverse;
};

template <class Visitor>
void with_logit_cap(float cap, Visitor visit) {
  if (cap == 0) return visit(UncappedLogit{});
  visit(CappedLogit{cap, 1 / cap});
}

__device__ float label_logit(const kernel::LogitStatistics& call, int64_t target) {
  const int32_t label = *at<int32_t>(call.labels, target);
  if (!is_sound(call.check, label)) {
    report(call.check, target, label);
    return 0;
  }
  const int64_t col = label - call.first_id;
  return col >= 0 && col < call.logits.cols ? load<4>(call.logits, target, col, 1)[0] : 0;
}

// One block per target. A thread rescales its sum whenever it meets a larger logit.
template <class T, class Capping>
__global__ void __launch_bounds__(most_threads) summarise_logits(kernel::LogitStatistics call, Capping cap) {
  constexpr int size = pack_size<T>;
  const int64_t target = blockIdx.x;
  const int team = static_cast<int>(blockDim.x);
  float largest = lowest_score;
  float sum = 0;
  for (int64_t col = threadIdx.x * size; col < call.logits.cols; col += team * size) {
    const int64_t left = call.logits.cols - col;
    auto logits = load<size>(at<T>(call.logits, target, col), left);
    TROUPE_UNROLL
    for (int i = 0; i < size; ++i) logits[i] = cap.value(logits[i]);
    if (left < size) {
      for (int i = 0; i < size; ++i) logits[i] = i < left ? logits[i] : -INFINITY;
    }
    const float before = largest;
    for (int i = 0; i < size; ++i) largest = fmaxf(largest, logits[i]);
    float pack_sum = 0;
    for (int i = 0; i < size; ++i) pack_sum += exponential(logits[i] - largest);
    sum = sum * exponential(before - largest) + pack_sum;
  }
  const float overall = reduce(largest, team, Largest{});
  sum = reduce(sum * exponential(largest - overall), team, Sum{});
  if (threadIdx.x != 0) return;
  float* statistics = at<float>(call.statistics, target);
  statistics[0] = overall;
  statistics[1] = sum;
  statistics[2] = cap.value(label_logit(call, target));
}

// One block per target, after summarise_logits. A logit of minus infinity adds nothing to the weighted sum.
__global__ void __launch_bounds__(most_threads) find_logit_moments(kernel::LogitStatistics call) {
  constexpr int size = 8;
  const int64_t target = blockIdx.x;
  const int team = static_cast<int>(blockDim.x);
  const CappedLogit cap{call.cap, call.cap > 0 ? 1 / call.cap : 0};
  const float largest = *at<float>(call.statistics, target);
  float weighted = 0;
  float plain = 0;
  for (int64_t col = threadIdx.x * size; col < call.logits.cols; col += team * size) {
    const int64_t left = call.logits.cols - col;
    const auto logits = load<size>(call.logits, target, col, left);
    TROUPE_UNROLL
    for (int i = 0; i < size; ++i) {
      const float counted = call.cap > 0 ? cap.value(logits[i]) : logits[i];
      const float gap = i < left ? counted - largest : 0;
      weighted += exponential(gap) * fmaxf(gap, lowest_score);
      plain += counted;
    }
  }
  weighted = reduce(weighted, team, Sum{});
  plain = reduce(plain, team, Sum{});
  if (threadIdx.x != 0) return;
  *at<float>(call.moments, target, 0) = weighted;
  *at<float>(call.moments, target, 1) = plain;
}

// One block. Nothing here depends on the part's width, so all parts agree on the loss's bits.
__global__ void __launch_bounds__(block_size) merge_parts(kernel::CrossEntropy call, Slope* slopes) {
  const int64_t targets = call.logits.rows;
  const double scale = call.scale * (call.loss_scale != nullptr ? *call.loss_scale : 1);
  double loss = 0;
  for (int64_t target = threadIdx.x; target < targets; target += block_size) {
    float largest = lowest_score;
    for (int64_t row = target; row < call.statistics.rows; row += targets)
      largest = fmaxf(largest, *at<float>(call.statistics, row));
    double sum = 0;
    double of_label = 0;
    for (int64_t row = target; row < call.statistics.rows; row += targets) {
      const float* part = at<float>(call.statistics, row);
      sum += part[1] * exp(double{part[0]} - largest);
      of_label += part[2];
    }
    const double weight = call.weights.data != nullptr ? *at<float>(call.weights, target) : 1;
    loss += weight * (log(sum) + (largest - of_label));
    slopes[target] = {largest, static_cast<float>(weight * scale / sum), static_cast<float>(weight * scale),
                      *at<int32_t>(call.labels, target)};
  }
  loss = reduce(loss, block_size, Sum{});
  if (threadIdx.x == 0 && call.loss.data != nullptr) *at<double>(call.loss, 0) += loss;
}

template <class T, class Capping>
__global__ void differentiate_logits(View logits, int64_t first_id, const Slope* slopes, Capping cap) {
  constexpr int size = pack_size<T>;
  for_each_pack<size>(logits.rows, logits.cols, [&](int64_t target, int64_t col, int64_t left) {
    const Slope slope = slopes[target];
    auto values = load<size>(at<T>(logits, target, col), left);
    Floats<size> cap_slopes;
    TROUPE_UNROLL
    for (int i = 0; i < size; ++i) {
      cap_slopes[i] = cap.slope(values[i]);
      values[i] = exponential(cap.value(values[i]) - slope.largest) * slope.factor;
    }
    if (const int64_t label = slope.label - first_id - col; label >= 0 && label < size) {
      for (int i = 0; i < size; ++i) values[i] -= i == label ? slope.scale : 0;
    }
    for (int i = 0; i < size; ++i) values[i] *= cap_slopes[i];
    store(values, at<T>(logits, target, col), left);
  });
}

}  // namespace

void run(const Queue& queue, const kernel::LogitStatistics& call) {
  constexpr int64_t packs_per_thread = 4;
  with_float_type(call.logits.dtype, [&]<class T>(T) {
    const int team =
        team_of(ceil_div(call.logits.cols, packs_per_thread * pack_size<T>), warp_size, most_threads);
    with_logit_cap(call.cap, [&]<class Capping>(Capping cap) {
      launch(queue, summarise_logits<T, Capping>, {call.logits.rows, team, reduction_bytes}, call, cap);
    });
    if (call.moments.present())
      launch(queue, find_logit_moments, {call.logits.rows, team, reduction_bytes}, call);
  });
}

void run(const Queue& queue, Scratch& scratch, const kernel::CrossEntropy& call) {
  const View& logits = call.logits;
  auto* slopes = scratch.take<Slope>(logits.rows);
  launch(queue, merge_parts, {1, block_size, reduction_bytes}, call, slopes);
  if (!call.differentiate) return;
  with_float_type(logits.dtype, [&]<class T>(T) {
    with_logit_cap(call.cap, [&]<class Capping>(Capping cap) {
      launch(queue, differentiate_logits<T, Capping>, pack_grid(logits.rows, logits.cols, pack_size<T>),
             logits, call.first_id, slopes, cap);
    });
  });
}

}  // namespace troupe::cuda
