// A classifier's pooling, and its losses on targets that are numbers.
#pragma once

#include "core/view.hpp"

namespace troupe::kernel {

// These tokens' part of each document's mean: their sum over the length of the whole document.
struct PoolRows {
  static constexpr const char* name = "pool rows";
  View input;  // [tokens, width], for the batch's tokens from `first_token` on. It may have none.
  int64_t first_token = 0;
  View offsets;  // [documents + 1, 1] i32: where each document starts, then the batch's token count.
  View means;    // [documents, width] f32
};

struct PoolRowsBackward {
  static constexpr const char* name = "pool rows backward";
  View means_gradient;  // f32
  int64_t first_token = 0;
  View offsets;
  View input_gradient;
};

// Of a score x and its value y: (x - y)², or log(1 + exp(x)) - x · y.
enum class ValueCriterion { squared_error, sigmoid_cross_entropy };

// loss += the sum of the targets' losses, each of which is the mean over its row.
struct ValueLoss {
  static constexpr const char* name = "value loss";
  ValueCriterion criterion = ValueCriterion::squared_error;
  View scores;    // [targets, outputs]
  View values;    // [targets, outputs] f32
  View loss;      // One f64; optional.
  View gradient;  // Optional: the derivative of that sum by the scores, times `scale`.
  float scale = 1;
  const double* loss_scale = nullptr;  // Optional, in device memory. It multiplies `scale`.
  View weights;  // [targets, 1] f32; optional. Each multiplies its target's loss and `scale`.
};

// The rows of TallyValues::sums for squared error, with a score x and its value y.
enum RegressionSum : int {
  sum_x,
  sum_y,
  sum_xx,
  sum_yy,
  sum_xy,
  sum_squared_error,
  sum_error,
  regression_sums
};

// For sigmoid cross-entropy the rows are those of CountPredictions::counts. A target has a label if its value
// is at least 1/2, and predicts it if its score is above 0.
constexpr int64_t sums_for(ValueCriterion criterion) {
  return criterion == ValueCriterion::squared_error ? int64_t{regression_sums} : 3;
}

// Adds up what an evaluation's metrics are made of.
struct TallyValues {
  static constexpr const char* name = "tally values";
  ValueCriterion criterion = ValueCriterion::squared_error;
  View scores;
  View values;
  View sums;     // [sums_for(criterion), outputs] f64
  View targets;  // [1, 2] f64: all targets, and those that predict exactly their labels, if they have labels.
};

}  // namespace troupe::kernel
