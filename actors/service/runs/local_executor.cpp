#include "actors/service/runs/local_executor.hpp"

#include "actors/service/runs/job_run.hpp"

namespace troupe::service {

std::unique_ptr<Run> LocalExecutor::start(const JobRecord& job, GivenSettings settings,
                                          const std::vector<int64_t>& slots) {
  RunPlace place = place_for(job, std::move(settings), host_);
  JobRequest& request = place.request;
  place.environment_for = [&host = host_, whole = request.environment](const std::vector<int64_t>& chosen) {
    return host.slots.environment_for(chosen, whole);
  };
  request.environment = place.environment_for(slots);
  request.held_by_ranks = {host_.ranks_lock};
  if (parse_settings(request.settings).is_elastic()) request.room = std::ssize(slots);
  return std::make_unique<JobRun>(job, std::move(place), RunListener(scheduler_), actors_);
}

}  // namespace troupe::service
