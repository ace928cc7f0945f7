// The process of a reward model. Its first request is what to load, and each later one has texts to score.
#pragma once

#include "core/environment.hpp"

namespace troupe {

struct ScorerArguments {
  int descriptor = 0;  // A RewardProcess's socket.
};

void run_scorer(const ScorerArguments& arguments, const Environment& environment);

}  // namespace troupe
