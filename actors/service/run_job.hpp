// Runs one job under a supervisor, from its settings to its saved model.
#pragma once

#include "actors/service/history.hpp"
#include "core/environment.hpp"

namespace troupe {

struct JobRequest {
  GivenSettings settings;
  Environment environment;
  std::filesystem::path worker_program;  // Answers to `rank INDEX ENDPOINT SUPERVISOR`.
};

// Throws InputError if the job is refused and RunError if it fails. Either way no rank is left.
JobResult run_job(const JobRequest& request, JobObserver& observer);

}  // namespace troupe
