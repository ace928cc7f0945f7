// The objective of DPO, KTO and reward modelling: a loss on each given document's summed log-probability, or
// on its score.
#pragma once

#include "config/settings.hpp"
#include "model/layers/head.hpp"

namespace troupe {

// A document's results. A reward model has only the first two.
enum PreferenceResult : int64_t {
  result_loss,
  result_sum,
  result_entropy,
  result_mean_logit,
  result_likeliest
};

// What Document::facts holds.
struct PreferenceFacts : kernel::DocumentFacts {
  float gain = 0;  // Minus the derivative of the losses by this document's sum, through their baseline.

  std::vector<float> numbers() const;
};

kernel::PreferenceRule preference_rule_of(const Settings& settings);

Objective preference_objective(const kernel::PreferenceRule& rule);

}  // namespace troupe
