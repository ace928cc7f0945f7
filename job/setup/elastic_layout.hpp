// Finds the layout in which a job goes on with some number of ranks. Its steps have the same rows as ever.
#pragma once

#include "job/setup/job_inputs.hpp"
#include "job/setup/memory_limit.hpp"

namespace troupe {

struct Layout {
  GivenSettings settings;  // Plain and whole, as JobSetup::given is.
  Workload workload;
  int64_t spare_memory = 0;  // On a rank's device, beyond what the layout needs.
};

// The job's settings with all that counts ranks or micro-batches put in rows, so that its steps are the same
// on any mesh.
GivenSettings with_fixed_steps(GivenSettings job);

// `job` is JobSetup::given, and `ranks` at most its num_processes. The layout keeps the job's own choices as
// far as they divide `ranks` and fit; otherwise it is the likely fastest that changes only rounding. Returns
// nothing if none fits.
std::optional<Layout> layout_on(int64_t ranks, const GivenSettings& job, JobInputs& inputs, Cursor origin,
                                const MemoryLimit& limit);

}  // namespace troupe
