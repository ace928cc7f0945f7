#include "model/objectives/objectives.hpp"

#include "model/objectives/cross_entropy.hpp"
#include "model/objectives/policy.hpp"
#include "model/objectives/preference.hpp"

namespace troupe {

Objective objective_of(const Settings& settings) {
  if (settings.goal() == Goal::sft) return cross_entropy;
  return settings.goal() == Goal::grpo ? policy_objective(settings)
                                       : preference_objective(preference_rule_of(settings));
}

}  // namespace troupe
