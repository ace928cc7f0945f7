// The operands and the work of the kernels in kernels/loss.hpp.
#include "kernels/contracts/contracts.hpp"

namespace troupe::kernel {

bool works(const LogitStatistics& call) {
  const int64_t targets = call.logits.rows;
  if (targets == 0) return false;
  TROUPE_ASSERT(is_float(call.logits) && call.logits.cols > 0 && is_index_list(call.labels, targets));
  TROUPE_ASSERT(is_matrix(call.statistics, targets, logit_statistics_width, DType::f32) && call.cap >= 0);
  TROUPE_ASSERT(!call.moments.present() || is_matrix(call.moments, targets, 2, DType::f32));
  return true;
}

bool works(const CrossEntropy& call) {
  const int64_t targets = call.logits.rows;
  if (targets == 0) return false;
  const View& statistics = call.statistics;
  TROUPE_ASSERT(is_float(call.logits) && call.logits.cols > 0 && is_index_list(call.labels, targets));
  TROUPE_ASSERT(is_matrix(statistics, statistics.rows, logit_statistics_width, DType::f32));
  TROUPE_ASSERT(statistics.rows % targets == 0 && call.cap >= 0);
  TROUPE_ASSERT(!call.weights.present() || is_matrix(call.weights, targets, 1, DType::f32));
  TROUPE_ASSERT(!call.loss.present() || is_matrix(call.loss, 1, 1, DType::f64));
  return true;
}

bool works(const CountPredictions& call) {
  const View& logits = call.logits;
  if (logits.rows == 0) return false;
  TROUPE_ASSERT(is_float(logits) && logits.cols > 0 && logits.cols <= INT32_MAX / 2);
  TROUPE_ASSERT(is_index_list(call.labels, logits.rows) &&
                is_matrix(call.counts, 3, logits.cols, DType::f64));
  return true;
}

WorkSize size_of(const LogitStatistics& call) { return moving(call.logits); }

WorkSize size_of(const CrossEntropy& call) {
  return call.differentiate ? moving(call.logits, call.logits) : moving(call.statistics);
}

WorkSize size_of(const CountPredictions& call) { return moving(call.logits); }

}  // namespace troupe::kernel
