// Looks for settings under which a job fits in memory. All keep the job's ranks and its global batch.
#pragma once

#include "job/setup/job_inputs.hpp"
#include "job/setup/memory_limit.hpp"
#include "job/setup/proposal.hpp"

namespace troupe {

// First come up to three exact proposals, with the shortest modelled step first. One needs no offload, if any
// layout that fits can do without. Up to two that change the numbers follow, the mildest first, and each is
// at least twice as fast as all before it.
std::vector<Proposal> propose_layouts(const JobInputs& inputs, const Settings& settings,
                                      const Workload& workload, const MemoryLimit& limit);

}  // namespace troupe
