// Looks for layouts that fit in memory and keep the job's ranks, precision, global batch and so its result.
#pragma once

#include "job/setup/job_inputs.hpp"
#include "job/setup/memory_limit.hpp"

namespace troupe {

struct Proposal {
  std::map<std::string, std::string> changes;  // To the job's settings.
  MemoryUse memory;

  // The changes as flags, and the memory.
  std::string text() const;
};

// Returns up to three proposals, the likely fastest first.
std::vector<Proposal> propose_layouts(const JobInputs& inputs, const Settings& settings,
                                      const Workload& workload, const MemoryLimit& limit);

// The proposals as lines for a person, or what else to try. `resolved` tells what a DeepSpeed file has fixed.
std::string advice_from(const std::vector<Proposal>& proposals, const GivenSettings& resolved = {});

}  // namespace troupe
