// Runs one job under a supervisor, from its settings to its saved model.
#pragma once

#include "job/job_request.hpp"
#include "job/output/history.hpp"

namespace troupe {

// Throws InputError if the job is refused, RunError if it fails, or JobStopped. No rank outlives the call.
// The result is empty on every machine but machine 0.
JobResult run_job(const JobRequest& request, JobObserver& observer);

}  // namespace troupe
