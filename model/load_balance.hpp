// How evenly the routers of a mixture of experts spread a round's tokens.
#pragma once

#include <map>
#include <optional>
#include <span>

#include "model/plan/tape.hpp"

namespace troupe {

struct LoadBalance {
  // experts · Σ f · P, where f is the share of tokens that chose an expert and P is its mean probability,
  // over all routers. An even spread gives the number of choices. It is absent unless it has a weight.
  std::optional<double> loss;
  double weighted_loss = 0;
  std::map<int64_t, double> expert_load;  // By block: the busiest expert's tokens over the mean.
};

// Takes the routers' tallies, summed over all ranks. P is a mean over `tokens`.
LoadBalance load_balance_of(const Routers& routers, std::span<const double> tallies, int64_t tokens);

}  // namespace troupe
