// The objective of GRPO: a clipped policy gradient on each token of a given document.
#pragma once

#include "config/settings.hpp"
#include "model/layers/head.hpp"

namespace troupe {

// Document::values has each target's kernel::TokenFacts, and its results are its sums of kernel::PolicyTerm.
Objective policy_objective(const Settings& settings);

}  // namespace troupe
