// Cross-entropy: each part's softmax statistics, then the loss and its derivative.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/loss.cpp"
#include <hwy/foreach_target.h>

#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/functions-inl.hpp"
#include "kernels/cpu/indices.hpp"
#include "kernels/cpu/tasks.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

// What a logit counts as, and the slope of that.
struct NoCap {
  static HWY_INLINE Vector value(Vector logits) { return logits; }
  static HWY_INLINE Vector slope(Vector /*logits*/) { return splat(1); }
};

struct Cap {
  HWY_INLINE Vector value(Vector logits) const {
    return hn::Mul(Tanh::value(hn::Mul(logits, splat(inverse))), splat(cap));
  }
  HWY_INLINE Vector slope(Vector logits) const { return Tanh::slope(hn::Mul(logits, splat(inverse))); }

  float cap;
  float inverse;
};

template <class Visitor>
void with_cap(float cap, Visitor visit) {
  if (cap == 0) return visit(NoCap{});
  visit(Cap{cap, 1 / cap});
}

// Never minus infinity, so that logits which all are still have a sum of zero.
template <class T>
float largest_logit(const T* logits, int64_t size) {
  Vector even = splat(std::numeric_limits<float>::lowest());
  Vector odd = even;
  int64_t i = 0;
  for (; i + 2 * lanes <= size; i += 2 * lanes) {
    even = hn::Max(load(logits + i), even);
    odd = hn::Max(load(logits + i + lanes), odd);
  }
  for (; i < size; i += lanes) even = hn::Max(load_or(-infinity, logits + i, size - i), even);
  return largest_of(hn::Max(even, odd));
}

// Short runs are summed in f32 and the runs in f64, or one likely id would swallow a long tail.
template <class T, class Capping>
float sum_of_exponentials(const T* logits, int64_t size, Capping cap, float largest) {
  constexpr int64_t run_length = 32 * lanes;
  double total = 0;
  for (int64_t start = 0; start < size; start += run_length) {
    const int64_t end = std::min(size, start + run_length);
    Vector sum = zeros();
    for (int64_t i = start; i < end; i += lanes) {
      Vector counted = cap.value(load(logits + i, end - i));
      if (HWY_UNLIKELY(end - i < lanes))
        counted = hn::IfThenElse(hn::FirstN(Floats(), end - i), counted, splat(-infinity));
      sum = hn::Add(sum, exp(hn::Sub(counted, splat(largest))));
    }
    total += sum_of(sum);
  }
  return static_cast<float>(total);
}

// The runs are as above. A logit of minus infinity adds nothing to the weighted sum.
template <class T, class Capping>
void find_moments(const T* logits, int64_t size, Capping cap, float largest, float* moments) {
  constexpr int64_t run_length = 32 * lanes;
  double weighted_total = 0;
  double plain_total = 0;
  for (int64_t start = 0; start < size; start += run_length) {
    const int64_t end = std::min(size, start + run_length);
    Vector weighted = zeros();
    Vector plain = zeros();
    for (int64_t i = start; i < end; i += lanes) {
      const Vector counted = cap.value(load(logits + i, end - i));
      Vector gap = hn::Sub(counted, splat(largest));
      if (HWY_UNLIKELY(end - i < lanes)) gap = hn::IfThenElseZero(hn::FirstN(Floats(), end - i), gap);
      weighted = hn::MulAdd(exp(gap), hn::Max(gap, splat(std::numeric_limits<float>::lowest())), weighted);
      plain = hn::Add(plain, counted);
    }
    weighted_total += sum_of(weighted);
    plain_total += sum_of(plain);
  }
  moments[0] = static_cast<float>(weighted_total);
  moments[1] = static_cast<float>(plain_total);
}

template <class T, class Capping>
void summarise_logits_as(const kernel::LogitStatistics& call, Capping cap, Range rows) {
  const int64_t ids = call.logits.cols;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const T* logits = call.logits.row<T>(row);
    const auto label = place_in_part(*call.labels.row<int32_t>(row), call.first_id, ids, call.check);
    float* statistics = call.statistics.row<float>(row);
    statistics[0] = hn::GetLane(cap.value(splat(largest_logit(logits, ids))));
    statistics[1] = sum_of_exponentials(logits, ids, cap, statistics[0]);
    statistics[2] = label ? hn::GetLane(cap.value(load(logits + *label, 1))) : 0;
    if (call.moments.present()) find_moments(logits, ids, cap, statistics[0], call.moments.row<float>(row));
  }
}

void summarise_logits(const kernel::LogitStatistics& call, Range rows) {
  with_storage(call.logits.dtype, [&]<class T>(T) {
    with_cap(call.cap, [&](auto cap) { summarise_logits_as<T>(call, cap, rows); });
  });
}

HWY_INLINE Vector scaled_softmax(Vector logits, float largest, float factor) {
  return hn::Mul(exp(hn::Sub(logits, splat(largest))), splat(factor));
}

template <class T, class Capping>
void differentiate_logits_as(const kernel::CrossEntropy& call, Capping cap, int64_t target, float largest,
                             double sum, double weight) {
  const auto scale =
      static_cast<float>(call.scale * (call.loss_scale != nullptr ? *call.loss_scale : 1) * weight);
  const auto factor = static_cast<float>(scale / sum);
  T* logits = call.logits.row<T>(target);
  const auto label = place_in_part(*call.labels.row<int32_t>(target), call.first_id, call.logits.cols);
  // Read before it is overwritten: a likely label's rounded probability would lose its distance from 1.
  const Vector label_logit = label ? load(logits + *label, 1) : zeros();
  for (int64_t i = 0, left = call.logits.cols; left > 0; i += lanes, left -= lanes) {
    const Vector x = load(logits + i, left);
    store(hn::Mul(scaled_softmax(cap.value(x), largest, factor), cap.slope(x)), logits + i, left);
  }
  if (!label) return;
  const Vector distance = hn::Sub(scaled_softmax(cap.value(label_logit), largest, factor), splat(scale));
  store(hn::Mul(distance, cap.slope(label_logit)), logits + *label, 1);
}

void differentiate_logits(const kernel::CrossEntropy& call, int64_t target, float largest, double sum,
                          double weight) {
  with_storage(call.logits.dtype, [&]<class T>(T) {
    with_cap(call.cap,
             [&](auto cap) { differentiate_logits_as<T>(call, cap, target, largest, sum, weight); });
  });
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(summarise_logits);
HWY_EXPORT(differentiate_logits);

namespace {

// One target's statistics over the whole vocabulary.
struct Softmax {
  double largest = -std::numeric_limits<double>::infinity();
  double sum = 0;
  double label_logit = 0;

  double loss() const { return std::log(sum) + (largest - label_logit); }
};

Softmax merge_parts(const View& statistics, int64_t target, int64_t targets) {
  Softmax whole;
  for (int64_t row = target; row < statistics.rows; row += targets)
    whole.largest = std::max<double>(whole.largest, statistics.row<float>(row)[0]);
  for (int64_t row = target; row < statistics.rows; row += targets) {
    const float* part = statistics.row<float>(row);
    whole.sum += part[1] * std::exp(part[0] - whole.largest);
    whole.label_logit += part[2];
  }
  return whole;
}

}  // namespace

void run(ThreadPool& pool, const kernel::LogitStatistics& call) {
  const int64_t targets = call.logits.rows;
  note_first_fault(call.check, call.labels);
  for_each_row_block(pool, targets, call.logits.cols, [&](Range rows) {
    HWY_DYNAMIC_DISPATCH(summarise_logits)(call, rows);
  });
}

void run(ThreadPool& pool, const kernel::CrossEntropy& call) {
  const int64_t targets = call.logits.rows;
  // Parts differ in width, and must still agree on the loss's bits, so the cut ignores the width.
  const Partition blocks{targets, std::min(ceil_div(targets, 4), most_row_blocks)};
  std::array<double, most_row_blocks> losses{};
  for_each_task(pool, blocks.parts, [&](int64_t block) {
    const Range rows = blocks[block];
    for (int64_t target = rows.begin; target < rows.end; ++target) {
      const Softmax softmax = merge_parts(call.statistics, target, targets);
      const double weight = call.weights.present() ? *call.weights.row<float>(target) : 1;
      losses[block] += weight * softmax.loss();
      const auto largest = static_cast<float>(softmax.largest);
      if (call.differentiate)
        HWY_DYNAMIC_DISPATCH(differentiate_logits)(call, target, largest, softmax.sum, weight);
    }
  });
  if (call.loss.present()) *call.loss.as<double>() += std::accumulate(losses.begin(), losses.end(), 0.0);
}

}  // namespace troupe::cpu
#endif
