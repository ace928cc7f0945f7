// The optimizer's kernels. Clipping and skipping are decided on the device, so the host never waits.
#pragma once

#include "core/view.hpp"

namespace troupe::kernel {

// sum += the sum of input's squares.
struct SumOfSquares {
  static constexpr const char* name = "sum of squares";
  View input;  // One row.
  View sum;    // One f64.
};

// What the ranks add up in each step. It lies in device memory.
struct StepTotals {
  double loss = 0;
  double squared_norm = 0;
};

// What the updates of one step share. It lies in device memory, and all zeros is the initial state.
struct UpdateState {
  int64_t updates = 0;        // Applied so far, this step's included.
  int64_t skip = 0;           // Non-zero if the loss or the norm is not finite.
  double gradient_scale = 0;  // min(1, max_norm / (norm + 1e-6)), or 1 without clipping.
  double learning_rate = 0;
  double first_correction = 0;   // 1 - beta1^updates
  double second_correction = 0;  // 1 - beta2^updates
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
};

// What every update rule takes. A rule leaves the gradient zeroed, and does nothing else in a skipped step.
struct UpdateTarget {
  const UpdateState* state = nullptr;
  View weights;   // One row of f32.
  View gradient;  // As weights.
  Range decayed;  // The elements to which weight decay applies.
  double weight_decay = 0;
};

// As torch.optim.AdamW.
struct AdamW {
  static constexpr const char* name = "adamw";
  UpdateTarget target;
  View first_moment;
  View second_moment;
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;
};

// As torch.optim.SGD without momentum.
struct Sgd {
  static constexpr const char* name = "sgd";
  UpdateTarget target;
};

}  // namespace troupe::kernel
