// The optimizer's update rules, and the decision to clip or skip.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/update.cpp"
#include <hwy/foreach_target.h>

#include <cmath>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/staging.hpp"
#include "kernels/cpu/tasks.hpp"
#include "kernels/cpu/vectors-inl.hpp"
#include "kernels/update_rule.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector rounded(double value) { return splat(static_cast<float>(value)); }

void apply_adamw(const kernel::AdamW& call, Range part, double weight_decay) {
  const kernel::UpdateState& state = *call.target.state;
  const Vector gradient_scale = rounded(state.gradient_scale);
  const Vector kept = rounded(1 - state.learning_rate * weight_decay);
  const Vector first_share = rounded(1 - call.beta1);
  const Vector beta2 = rounded(call.beta2);
  const Vector second_share = rounded(1 - call.beta2);
  const Vector root_correction = rounded(1 / std::sqrt(state.second_correction));
  const Vector epsilon = rounded(call.epsilon);
  const Vector step_size = rounded(state.learning_rate / state.first_correction);
  auto* weights = call.target.weights.as<float>();
  const auto* gradients = call.target.gradient.as<float>();
  auto* first_moments = call.first_moment.as<float>();
  auto* second_moments = call.second_moment.as<float>();
  for (int64_t i = part.begin, left = part.size(); left > 0; i += lanes, left -= lanes) {
    const Vector gradient = hn::Mul(load(gradients + i, left), gradient_scale);
    Vector first = load(first_moments + i, left);
    first = hn::MulAdd(hn::Sub(gradient, first), first_share, first);
    const Vector second =
        hn::MulAdd(hn::Mul(gradient, second_share), gradient, hn::Mul(load(second_moments + i, left), beta2));
    const Vector direction = hn::Div(first, hn::MulAdd(hn::Sqrt(second), root_correction, epsilon));
    store(hn::NegMulAdd(step_size, direction, hn::Mul(load(weights + i, left), kept)), weights + i, left);
    store(first, first_moments + i, left);
    store(second, second_moments + i, left);
  }
}

void apply_sgd(const kernel::UpdateTarget& target, Range part, double weight_decay) {
  const Vector gradient_scale = rounded(target.state->gradient_scale);
  const Vector learning_rate = rounded(target.state->learning_rate);
  const Vector decay = rounded(weight_decay);
  auto* weights = target.weights.as<float>();
  const auto* gradients = target.gradient.as<float>();
  for (int64_t i = part.begin, left = part.size(); left > 0; i += lanes, left -= lanes) {
    const Vector weight = load(weights + i, left);
    const Vector gradient = hn::MulAdd(weight, decay, hn::Mul(load(gradients + i, left), gradient_scale));
    store(hn::NegMulAdd(learning_rate, gradient, weight), weights + i, left);
  }
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(apply_adamw);
HWY_EXPORT(apply_sgd);

namespace {

// Gives `rule` runs of elements that share one weight decay.
void update(ThreadPool& pool, const kernel::UpdateTarget& target,
            const std::function<void(Range, double)>& rule) {
  if (target.state->skip != 0) return;
  for_each_box(pool, 1, target.weights.cols, [&](Box box) {
    const Range decayed = target.decayed.within(box.cols);
    rule({box.cols.begin, decayed.begin}, 0);
    rule(decayed, target.weight_decay);
    rule({decayed.end, box.cols.end}, 0);
    if (target.working.present())
      copy_matrix(target.weights.col_range(box.cols), target.working.col_range(box.cols));
  });
}

}  // namespace

void run(ThreadPool& /*pool*/, const kernel::PrepareUpdate& call) { kernel::advance(call); }

void run(ThreadPool& pool, const kernel::AdamW& call) {
  update(pool, call.target, [&](Range part, double weight_decay) {
    HWY_DYNAMIC_DISPATCH(apply_adamw)(call, part, weight_decay);
  });
}

void run(ThreadPool& pool, const kernel::Sgd& call) {
  update(pool, call.target, [&](Range part, double weight_decay) {
    HWY_DYNAMIC_DISPATCH(apply_sgd)(call.target, part, weight_decay);
  });
}

}  // namespace troupe::cpu
#endif
