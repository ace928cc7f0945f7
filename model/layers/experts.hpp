// The experts of a mixture. No token is dropped: the plan has room for the most that a rank's experts can be
// chosen.
#pragma once

#include "model/layers/expert_weights.hpp"
#include "model/layers/router.hpp"

namespace troupe {

// split_tokens -> split_tokens: the sum of each token's experts, by the weights that route() gave. `scales`
// is a replicated vector that multiplies each expert's weights.
Value mix_experts(Graph& graph, Value input, Value weights, const std::string& name, const Experts& experts,
                  std::optional<Weight> scales = {});

}  // namespace troupe
