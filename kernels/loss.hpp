// Cross-entropy over a vocabulary that may be split in parts, one per rank.
#pragma once

#include "core/view.hpp"
#include "kernels/index_check.hpp"

namespace troupe::kernel {

// Per target: the largest logit, the sum of exp(logit - largest), and the label's logit or 0 if another
// part has the label.
constexpr int64_t logit_statistics_width = 3;

struct LogitStatistics {
  static constexpr const char* name = "logit statistics";
  View logits;  // [targets, ids], for the ids from `first_id` on; at least one.
  int64_t first_id = 0;
  View labels;      // [targets, 1] i32
  View statistics;  // [targets, 3] f32
  IndexCheck check;
  float cap = 0;  // If positive, each logit x counts as cap · tanh(x / cap).
  View moments;   // [targets, 2] f32; optional: the sum of exp(x - largest) · (x - largest), and that of x.
};

// loss += the sum of the targets' losses. With `differentiate`, logits = (softmax - one-hot) · scale.
struct CrossEntropy {
  static constexpr const char* name = "cross entropy";
  View logits;
  int64_t first_id = 0;
  View labels;
  View statistics;  // [parts · targets, 3] f32: every part's statistics, part after part.
  View loss;        // One f64; optional.
  bool differentiate = false;
  float scale = 1;
  const double* loss_scale = nullptr;  // Optional, in device memory. It multiplies `scale`.
  View weights;   // [targets, 1] f32; optional. Each multiplies its target's loss and `scale`.
  float cap = 0;  // As in LogitStatistics. The derivative is by the logits as they came.
};

// A row predicts the first of its largest logits. For each class, `counts` gains the rows that are labelled
// so, those that predict it, and those that do both. A NaN is passed over, and a row of them predicts 0.
struct CountPredictions {
  static constexpr const char* name = "count predictions";
  View logits;  // [targets, classes]
  View labels;  // [targets, 1] i32. One that is no class counts nowhere as a label.
  View counts;  // [3, classes] f64, in that order.
};

}  // namespace troupe::kernel
