// The optimizer's update rules, and the decision to clip or skip.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/update.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/staging.hpp"
#include "kernels/cpu/tasks.hpp"
#include "kernels/cpu/update-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

void apply_adamw(const kernel::AdamW& call, Range part, double weight_decay) {
  const kernel::StepFactors step(*call.target.state, weight_decay);
  const kernel::AdamFactors adam(*call.target.state, call.beta1, call.beta2, call.epsilon);
  auto* weights = call.target.weights.as<float>();
  const auto* gradients = call.target.gradient.as<float>();
  auto* first_moments = call.first_moment.as<float>();
  auto* second_moments = call.second_moment.as<float>();
  for (int64_t i = part.begin, left = part.size(); left > 0; i += lanes, left -= lanes) {
    Vector first = load(first_moments + i, left);
    Vector second = load(second_moments + i, left);
    store(after_adamw(adam, step, load(weights + i, left), load(gradients + i, left), first, second),
          weights + i, left);
    store(first, first_moments + i, left);
    store(second, second_moments + i, left);
  }
}

void apply_rmsprop(const kernel::RmsProp& call, Range part, double weight_decay) {
  const kernel::StepFactors step(*call.target.state, weight_decay);
  const Vector decay = splat(static_cast<float>(call.decay));
  const Vector share = splat(static_cast<float>(1 - call.decay));
  const Vector epsilon = splat(static_cast<float>(call.epsilon));
  auto* weights = call.target.weights.as<float>();
  const auto* gradients = call.target.gradient.as<float>();
  auto* mean_squares = call.mean_square.as<float>();
  for (int64_t i = part.begin, left = part.size(); left > 0; i += lanes, left -= lanes) {
    const Vector weight = load(weights + i, left);
    const Vector gradient = hn::MulAdd(weight, splat(step.weight_decay),
                                       hn::Mul(load(gradients + i, left), splat(step.gradient_scale)));
    const Vector mean_square =
        hn::MulAdd(hn::Mul(gradient, share), gradient, hn::Mul(load(mean_squares + i, left), decay));
    const Vector direction = hn::Div(gradient, hn::Add(hn::Sqrt(mean_square), epsilon));
    store(hn::NegMulAdd(splat(step.learning_rate), direction, weight), weights + i, left);
    store(mean_square, mean_squares + i, left);
  }
}

void apply_sgd(const kernel::UpdateTarget& target, Range part, double weight_decay) {
  const kernel::StepFactors step(*target.state, weight_decay);
  auto* weights = target.weights.as<float>();
  const auto* gradients = target.gradient.as<float>();
  for (int64_t i = part.begin, left = part.size(); left > 0; i += lanes, left -= lanes)
    store(after_sgd(step, load(weights + i, left), load(gradients + i, left)), weights + i, left);
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(apply_adamw);
HWY_EXPORT(apply_rmsprop);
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

void run(ThreadPool& pool, const kernel::RmsProp& call) {
  update(pool, call.target, [&](Range part, double weight_decay) {
    HWY_DYNAMIC_DISPATCH(apply_rmsprop)(call, part, weight_decay);
  });
}

void run(ThreadPool& pool, const kernel::Sgd& call) {
  update(pool, call.target, [&](Range part, double weight_decay) {
    HWY_DYNAMIC_DISPATCH(apply_sgd)(call.target, part, weight_decay);
  });
}

}  // namespace troupe::cpu
#endif
