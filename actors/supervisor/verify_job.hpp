// Runs the first steps of a job twice, in its own layout and plainly on one rank, and compares the two.
#pragma once

#include "actors/supervisor/run_comparison.hpp"
#include "job/job_observer.hpp"
#include "job/job_request.hpp"

namespace troupe {

struct VerifyOptions {
  int64_t steps = 3;
  std::optional<double> tolerance;  // By default it follows from the precision.
};

struct Verdict {
  Comparison comparison;
  int64_t layers = 0;  // Layers used: fewer than the model's if memory or disk space was short.
  int64_t model_layers = 0;
};

// Writes only into a temporary folder. Throws as run_job does.
Verdict verify_job(const JobRequest& request, const VerifyOptions& options, JobObserver& observer);

}  // namespace troupe
