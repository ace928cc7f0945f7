// The optimizer's kernels. Clipping and skipping are decided on the device, so the host never waits.
#pragma once

#include "core/view.hpp"

namespace troupe::kernel {

// sum += the sum of input's squares, and so does total.
struct SumOfSquares {
  static constexpr const char* name = "sum of squares";
  View input;  // One row of f32 or bf16.
  View sum;    // One f64.
  View total;  // One f64; optional.
};

// What the ranks add up in each step. It lies in device memory.
struct StepTotals {
  double loss = 0;
  double squared_norm = 0;
};

// What the updates of one step share, and what carries over to the next. It lies in device memory.
struct UpdateState {
  int64_t updates = 0;        // Applied so far, this step's included.
  int64_t skip = 0;           // Non-zero if the loss or the norm is not finite.
  double gradient_scale = 0;  // Undoes the loss scale, and clips by min(1, max_norm / (norm + 1e-6)).
  double learning_rate = 0;
  double first_correction = 0;   // 1 - beta1^updates
  double second_correction = 0;  // 1 - beta2^updates
  double norm = 0;               // Of this step's gradient, without the loss scale and before clipping.

  double loss_scale = 1;     // For the next step.
  int64_t spent_credit = 0;  // Overflows forgiven since the credit was last refilled.
  int64_t clean_steps = 0;   // Since the last overflow.
  int64_t out_of_scale = 0;  // Non-zero once an overflow found the scale at its minimum.
};

// DeepSpeed's dynamic loss scaler.
struct LossScaler {
  int64_t window = 0;  // Clean steps that double the scale. Zero keeps it fixed.
  int64_t hysteresis = 1;
  bool consecutive_hysteresis = false;
  double minimum = 1;
};

// Advances the state by one step. A skipped step does not count as an update.
struct PrepareUpdate {
  static constexpr const char* name = "prepare update";
  const StepTotals* totals = nullptr;
  UpdateState* state = nullptr;
  double max_norm = 0;  // Zero turns clipping off.
  double learning_rate = 0;
  double beta1 = 0;
  double beta2 = 0;
  // The host cannot know yet whether the step before was skipped. It was if the state has fewer updates than
  // expected, and then the schedule stays where it is.
  int64_t expected_updates = 0;
  double rate_after_skip = 0;
  LossScaler scaler;
};

// What every update rule takes. A rule does nothing in a skipped step.
struct UpdateTarget {
  const UpdateState* state = nullptr;
  View weights;   // One row of f32.
  View gradient;  // As weights. Only read.
  Range decayed;  // The elements to which weight decay applies.
  double weight_decay = 0;
  View working;  // Optional, in bf16 or f16: receives the new weights.
};

// As torch.optim.AdamW.
struct AdamW {
  static constexpr const char* name = "adamw";
  UpdateTarget target;
  View first_moment;  // Both moments are f32.
  View second_moment;
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;
};

// As torch.optim.RMSprop without momentum or centring. Weight decay is added to the gradient.
struct RmsProp {
  static constexpr const char* name = "rmsprop";
  UpdateTarget target;
  View mean_square;  // f32
  double decay = 0.99;
  double epsilon = 1e-8;
};

// As torch.optim.SGD without momentum.
struct Sgd {
  static constexpr const char* name = "sgd";
  UpdateTarget target;
};

}  // namespace troupe::kernel
