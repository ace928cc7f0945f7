// What PrepareUpdate decides. Every back end runs this one copy, on the host or on one device thread.
#pragma once

#include <cmath>

#include "kernels/update.hpp"

#ifdef __CUDACC__
#define TROUPE_HOST_DEVICE __host__ __device__
#else
#define TROUPE_HOST_DEVICE
#endif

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

}  // namespace troupe::kernel
