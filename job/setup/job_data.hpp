// Where a job's datasets are.
#pragma once

#include "job/job_request.hpp"
#include "job/setup/model_finder.hpp"

namespace troupe {

class JobData {
 public:
  // Throws InputError.
  JobData(const Settings& settings, const JobRequest& request, JobObserver& observer, Need need);
};

}  // namespace troupe
