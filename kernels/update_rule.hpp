// What PrepareUpdate decides, and the factors that updates take from that. Every back end runs this one copy,
// on the host or on a device.
#pragma once

#include <cmath>

#include "kernels/host_device.hpp"
#include "kernels/update.hpp"

namespace troupe::kernel {

// Halving does not refill the credit, so once that is spent every overflow halves the scale.
TROUPE_HOST_DEVICE inline void note_overflow(const LossScaler& scaler, UpdateState& state) {
  state.clean_steps = 0;
  if (scaler.hysteresis - state.spent_credit > 1) {
    ++state.spent_credit;
    return;
  }
  if (state.loss_scale <= scaler.minimum) state.out_of_scale = 1;
  state.loss_scale = std::fmax(state.loss_scale / 2, scaler.minimum);
}

// As in DeepSpeed, the scale doubles on the first clean step after each full window.
TROUPE_HOST_DEVICE inline void note_clean_step(const LossScaler& scaler, UpdateState& state) {
  const bool grows = state.clean_steps > 0 && state.clean_steps % scaler.window == 0;
  ++state.clean_steps;
  if (grows) state.loss_scale *= 2;
  if (grows || scaler.consecutive_hysteresis) state.spent_credit = 0;
}

// On entry the state has the loss scale that the gradient was computed with, and the count of earlier updates
// that `expected_updates` is compared with. The totals' loss is never scaled.
TROUPE_HOST_DEVICE inline void advance(const PrepareUpdate& call) {
  UpdateState& state = *call.state;
  state.norm = std::sqrt(call.totals->squared_norm) / state.loss_scale;
  const double clip = call.max_norm > 0 ? std::fmin(1.0, call.max_norm / (state.norm + 1e-6)) : 1;
  state.gradient_scale = clip / state.loss_scale;
  state.learning_rate = state.updates < call.expected_updates ? call.rate_after_skip : call.learning_rate;

  const bool finite = std::isfinite(call.totals->loss) && std::isfinite(state.norm);
  state.skip = finite ? 0 : 1;
  if (finite) ++state.updates;
  state.first_correction = 1 - std::pow(call.beta1, static_cast<double>(state.updates));
  state.second_correction = 1 - std::pow(call.beta2, static_cast<double>(state.updates));

  if (call.scaler.window == 0) return;
  if (finite) {
    note_clean_step(call.scaler, state);
  } else {
    note_overflow(call.scaler, state);
  }
}

// These factors are worked out in f64, and rounded once.
struct StepFactors {
  TROUPE_HOST_DEVICE StepFactors(const UpdateState& state, double decay)
      : gradient_scale(static_cast<float>(state.gradient_scale)),
        learning_rate(static_cast<float>(state.learning_rate)),
        weight_decay(static_cast<float>(decay)),
        kept(static_cast<float>(1 - state.learning_rate * decay)) {}

  float gradient_scale;
  float learning_rate;
  float weight_decay;
  float kept;  // The share of a weight that its decay leaves.
};

struct AdamFactors {
  TROUPE_HOST_DEVICE AdamFactors(const UpdateState& state, double first_beta, double second_beta,
                                 double floor)
      : first_share(static_cast<float>(1 - first_beta)),
        beta2(static_cast<float>(second_beta)),
        second_share(static_cast<float>(1 - second_beta)),
        root_correction(static_cast<float>(1 / std::sqrt(state.second_correction))),
        epsilon(static_cast<float>(floor)),
        step_size(static_cast<float>(state.learning_rate / state.first_correction)) {}

  // Advances one weight's moments. The weight is to fall by step_size times the result.
  TROUPE_HOST_DEVICE float advance(float gradient, float& first, float& second) const {
    first = fmaf(gradient - first, first_share, first);
    second = fmaf(gradient * second_share, gradient, second * beta2);
    return first / fmaf(sqrtf(second), root_correction, epsilon);
  }

  float first_share;
  float beta2;
  float second_share;
  float root_correction;
  float epsilon;
  float step_size;
};

}  // namespace troupe::kernel
