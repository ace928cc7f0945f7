// push_to_hub.
#pragma once

#include "job/job_observer.hpp"
#include "job/job_request.hpp"

namespace troupe {

// Comes once the model is in output_dir. It never fails the job.
void upload_model(const Settings& settings, const JobRequest& request, JobObserver& observer);

}  // namespace troupe
