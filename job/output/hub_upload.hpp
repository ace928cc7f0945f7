// push_to_hub: uploads the saved model with the hub's own hf command.
#pragma once

#include "job/job_observer.hpp"
#include "job/job_request.hpp"

namespace troupe {

// Throws InputError if the job is to upload its model under a name that no repository can have.
void check_upload(const Settings& settings, const JobRequest& request);

// Comes once the model is in output_dir. It never fails the job.
void upload_model(const Settings& settings, const JobRequest& request, JobObserver& observer);

}  // namespace troupe
