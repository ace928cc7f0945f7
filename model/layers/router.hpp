// The router of a mixture of experts, and the loss that keeps its experts evenly used.
#pragma once

#include "model/plan/graph.hpp"

namespace troupe {

struct Router {
  int64_t choices = 1;
  bool renormalises = true;   // A token's weights sum to 1.
  double balance_weight = 0;  // The model's own weight of the load-balancing loss.
};

// split_tokens -> split_tokens. Turns a logit for each expert into a weight for each, which is zero unless
// the token chooses it. `layer` names the router in the log.
//
// The load-balancing loss is over the global batch, so backward starts by summing all ranks' counts.
Value route(Graph& graph, Value logits, const Router& router, int64_t layer);

}  // namespace troupe
