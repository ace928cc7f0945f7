// Settings under which a job would fit, and how they are put to a person.
#pragma once

#include "job/setup/step_estimate.hpp"

namespace troupe {

struct Proposal {
  std::map<std::string, std::string> changes;  // To the job's settings.
  MemoryUse memory;
  int64_t host_memory = 0;  // For all the ranks of a host.
  StepEstimate step;
  std::string effect;  // How it changes the job's numbers, beyond the order of sums.

  bool is_exact() const { return effect.empty(); }

  // The changes as flags, then a line each for the effect, the memory and the step.
  std::string text() const;
};

// The proposals as lines for a person, or what else to try. `resolved` tells what a DeepSpeed file has fixed.
std::string advice_from(const std::vector<Proposal>& proposals, const GivenSettings& resolved = {});

}  // namespace troupe
