// The update rules, for one vector of weights. Each returns the new weights.
#if defined(TROUPE_UPDATE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_UPDATE_INL
#undef TROUPE_UPDATE_INL
#else
#define TROUPE_UPDATE_INL
#endif

#include "kernels/cpu/vectors-inl.hpp"
#include "kernels/update_rule.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {

// Also advances the moments.
HWY_INLINE Vector after_adamw(const kernel::AdamFactors& adam, const kernel::StepFactors& step, Vector weight,
                              Vector gradient, Vector& first, Vector& second) {
  gradient = hn::Mul(gradient, splat(step.gradient_scale));
  first = hn::MulAdd(hn::Sub(gradient, first), splat(adam.first_share), first);
  second =
      hn::MulAdd(hn::Mul(gradient, splat(adam.second_share)), gradient, hn::Mul(second, splat(adam.beta2)));
  const Vector direction =
      hn::Div(first, hn::MulAdd(hn::Sqrt(second), splat(adam.root_correction), splat(adam.epsilon)));
  return hn::NegMulAdd(splat(adam.step_size), direction, hn::Mul(weight, splat(step.kept)));
}

HWY_INLINE Vector after_sgd(const kernel::StepFactors& step, Vector weight, Vector gradient) {
  gradient = hn::MulAdd(weight, splat(step.weight_decay), hn::Mul(gradient, splat(step.gradient_scale)));
  return hn::NegMulAdd(splat(step.learning_rate), gradient, weight);
}

}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
