// Looks for layouts that fit in memory and keep the job's ranks, precision, global batch and so its result.
#pragma once

#include "job/setup/job_inputs.hpp"
#include "job/setup/memory_limit.hpp"
#include "job/setup/step_estimate.hpp"

namespace troupe {

struct Proposal {
  std::map<std::string, std::string> changes;  // To the job's settings.
  MemoryUse memory;
  int64_t host_memory = 0;  // For all the ranks of a host.
  StepEstimate step;

  // The changes as flags, then a line each for the memory and the step.
  std::string text() const;
};

// Returns up to three proposals, with the shortest modelled step first. One needs no offload, if any layout
// that fits can do without.
std::vector<Proposal> propose_layouts(const JobInputs& inputs, const Settings& settings,
                                      const Workload& workload, const MemoryLimit& limit);

// The proposals as lines for a person, or what else to try. `resolved` tells what a DeepSpeed file has fixed.
std::string advice_from(const std::vector<Proposal>& proposals, const GivenSettings& resolved = {});

}  // namespace troupe
