#include <cmath>

#include "tests/kernels/reference.hpp"

namespace troupe::test::reference {

namespace {

template <class Rule>
void update(const kernel::UpdateTarget& target, Rule rule) {
  for (int64_t i = 0; i < target.weights.size(); ++i) {
    const double decay = target.decayed.contains(i) ? target.weight_decay : 0;
    if (target.state->skip == 0)
      rule(i, at(target.weights, 0, i), at(target.gradient, 0, i) * target.state->gradient_scale, decay);
    if (target.state->skip == 0 && target.working.present())
      at(target.working, 0, i) = at(target.weights, 0, i);
  }
}

// In DeepSpeed's terms, whose credit counts down.
void rescale(const kernel::LossScaler& scaler, kernel::UpdateState& state) {
  int64_t credit = scaler.hysteresis - state.spent_credit;
  if (state.skip != 0) {
    state.clean_steps = 0;
    if (credit > 1) {
      credit -= 1;
    } else if (state.loss_scale == scaler.minimum) {
      state.out_of_scale = 1;
    } else {
      state.loss_scale = std::max(0.5 * state.loss_scale, scaler.minimum);
    }
  } else {
    state.clean_steps += 1;
    if (scaler.consecutive_hysteresis) credit = scaler.hysteresis;
    if (state.clean_steps > 1 && (state.clean_steps - 1) % scaler.window == 0) {
      state.loss_scale += state.loss_scale;
      credit = scaler.hysteresis;
    }
  }
  state.spent_credit = scaler.hysteresis - credit;
}

}  // namespace

void run(const kernel::SumOfSquares& call) {
  for (int64_t i = 0; i < call.input.size(); ++i) {
    const double square = at(call.input, 0, i) * at(call.input, 0, i);
    at(call.sum, 0) += square;
    if (call.total.present()) at(call.total, 0) += square;
  }
}

void run(const kernel::PrepareUpdate& call) {
  const bool skip = !std::isfinite(call.totals->loss) || !std::isfinite(call.totals->squared_norm);
  const kernel::UpdateState before = *call.state;
  const int64_t updates = before.updates + (skip ? 0 : 1);
  const double norm = std::sqrt(call.totals->squared_norm / (before.loss_scale * before.loss_scale));
  const double ratio = call.max_norm / (norm + 1e-6);
  *call.state = {
      .updates = updates,
      .skip = skip ? 1 : 0,
      .gradient_scale = (call.max_norm > 0 && ratio < 1 ? ratio : 1) / before.loss_scale,
      .learning_rate = before.updates >= call.expected_updates ? call.learning_rate : call.rate_after_skip,
      .first_correction = 1 - std::pow(call.beta1, updates),
      .second_correction = 1 - std::pow(call.beta2, updates),
      .norm = norm,
      .loss_scale = before.loss_scale,
      .spent_credit = before.spent_credit,
      .clean_steps = before.clean_steps,
      .out_of_scale = before.out_of_scale};
  if (call.scaler.window > 0) rescale(call.scaler, *call.state);
}

void run(const kernel::AdamW& call) {
  const kernel::UpdateState& state = *call.target.state;
  update(call.target, [&](int64_t i, double& weight, double gradient, double decay) {
    double& first = at(call.first_moment, 0, i);
    double& second = at(call.second_moment, 0, i);
    first = call.beta1 * first + (1 - call.beta1) * gradient;
    second = call.beta2 * second + (1 - call.beta2) * gradient * gradient;
    const double direction =
        first / state.first_correction / (std::sqrt(second / state.second_correction) + call.epsilon);
    weight -= state.learning_rate * (decay * weight + direction);
  });
}

void run(const kernel::RmsProp& call) {
  update(call.target, [&](int64_t i, double& weight, double gradient, double decay) {
    const double whole = gradient + decay * weight;
    double& mean_square = at(call.mean_square, 0, i);
    mean_square = call.decay * mean_square + (1 - call.decay) * whole * whole;
    weight -= call.target.state->learning_rate * whole / (std::sqrt(mean_square) + call.epsilon);
  });
}

void run(const kernel::Sgd& call) {
  update(call.target, [&](int64_t /*i*/, double& weight, double gradient, double decay) {
    weight -= call.target.state->learning_rate * (gradient + decay * weight);
  });
}

}  // namespace troupe::test::reference
