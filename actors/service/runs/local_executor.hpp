// Runs jobs on the service's own host, with their supervisors as actors of the service.
#pragma once

#include "actors/service/job_host.hpp"
#include "actors/service/runs/executor.hpp"

namespace troupe {
class ActorSystem;
}

namespace troupe::service {

class LocalExecutor final : public Executor {
 public:
  // The scheduler must have been spawned by the first start().
  LocalExecutor(const JobHost& host, const SchedulerAddress& scheduler, ActorSystem& actors)
      : host_(host), scheduler_(scheduler), actors_(actors) {}

  std::unique_ptr<Run> start(const JobRecord& job, GivenSettings settings,
                             const std::vector<int64_t>& slots) override;

  bool outlasts_service() const override { return false; }

 private:
  const JobHost& host_;
  const SchedulerAddress& scheduler_;
  ActorSystem& actors_;
};

}  // namespace troupe::service
