// Runs each job as a Slurm job. One thread follows them all, and runs one of Slurm's commands at a time.
#pragma once

#include <filesystem>

#include "actors/service/job_host.hpp"
#include "actors/service/runs/executor.hpp"
#include "actors/service/slurm/slurm_options.hpp"

namespace spdlog {
class logger;
}

namespace troupe::service {

class SlurmExecutor final : public Executor {
 public:
  // The database must exist, and the scheduler must have been spawned by the first run. Throws InputError.
  SlurmExecutor(const SlurmOptions& options, const JobHost& host, const std::filesystem::path& state_dir,
                const std::filesystem::path& database, const SchedulerAddress& scheduler,
                spdlog::logger& log);

  // Leaves the jobs running.
  ~SlurmExecutor() override;

  std::unique_ptr<Run> start(const JobRecord& job, GivenSettings settings,
                             const std::vector<int64_t>& slots) override;
  bool outlasts_service() const override { return true; }
  std::unique_ptr<Run> take_over(const JobRecord& job, const GivenSettings& settings,
                                 const std::vector<int64_t>& slots) override;

 private:
  class Follower;

  std::unique_ptr<Follower> follower_;
};

}  // namespace troupe::service
