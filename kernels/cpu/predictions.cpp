// Counts a classifier's predictions. Tasks find them, and the body's own thread counts.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/predictions.cpp"
#include <hwy/foreach_target.h>

#include <vector>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/tasks.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

template <class T>
int64_t first_largest(const T* logits, int64_t classes) {
  constexpr float ignored = std::numeric_limits<float>::quiet_NaN();
  Vector largest = splat(-std::numeric_limits<float>::infinity());
  for (int64_t i = 0; i < classes; i += lanes) {
    const Vector values = load_or(ignored, logits + i, classes - i);
    largest = hn::IfThenElse(hn::Gt(values, largest), values, largest);
  }
  largest = splat(largest_of(largest));
  for (int64_t i = 0; i < classes; i += lanes) {
    const auto lane = hn::FindFirstTrue(Floats(), hn::Eq(load_or(ignored, logits + i, classes - i), largest));
    if (lane >= 0) return i + lane;
  }
  return 0;
}

void predict(const View& logits, Range rows, int64_t* predictions) {
  with_storage(logits.dtype, [&]<class T>(T) {
    for (int64_t row = rows.begin; row < rows.end; ++row)
      predictions[row] = first_largest(logits.row<T>(row), logits.cols);
  });
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(predict);

void run(ThreadPool& pool, const kernel::CountPredictions& call) {
  const View& logits = call.logits;
  std::vector<int64_t> predictions(logits.rows);
  for_each_row_block(pool, logits.rows, logits.cols, [&](Range rows) {
    HWY_DYNAMIC_DISPATCH(predict)(logits, rows, predictions.data());
  });
  for (int64_t row = 0; row < logits.rows; ++row) {
    const int64_t label = *call.labels.row<int32_t>(row);
    if (Range{0, logits.cols}.contains(label)) call.counts.row<double>(0)[label] += 1;
    call.counts.row<double>(1)[predictions[row]] += 1;
    if (label == predictions[row]) call.counts.row<double>(2)[label] += 1;
  }
}

}  // namespace troupe::cpu
#endif
