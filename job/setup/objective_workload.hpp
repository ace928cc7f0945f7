// The batches of the objectives whose drivers make up their own documents, and the size of the sampler.
#pragma once

#include "job/setup/job_inputs.hpp"
#include "job/setup/memory_limit.hpp"

namespace troupe {

// Whether to compute a prompt once for all of its answers in a micro-batch. It copies what attention takes,
// so short prompts gain nothing.
bool shares_prompts(const JobInputs& inputs, const Settings& settings);

// Completes a workload that was worked out as for supervised training. Its sampler is the smallest that the
// settings allow. Throws InputError.
Workload with_objective(Workload workload, const JobInputs& inputs, const Settings& settings);

// Gives the sampler as many sequences and pages as it can use, or else as fit.
Workload with_largest_sampler(Workload workload, const JobInputs& inputs, const Settings& settings,
                              const MemoryLimit& limit);

}  // namespace troupe
