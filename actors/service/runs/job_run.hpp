// One run of a job, from its start to its end or its next stop. It is an actor, in the service or in a Slurm
// job, that runs the job's supervisor, and buffers the supervisor's reports until its listener takes them.
#pragma once

#include <mutex>

#include "actors/protocol.hpp"
#include "actors/service/job_host.hpp"
#include "actors/service/runs/executor.hpp"
#include "job/job_observer.hpp"
#include "job/job_request.hpp"
#include "job/output/history.hpp"

namespace troupe {
class ActorSystem;
class Supervisor;
}  // namespace troupe

namespace troupe::service {

using RunListener = Address<message::JobEvents, message::RecordResumeState, message::RunResized,
                            message::GpuLeftOut, message::RunEnded>;

// Where a job runs, and under which rules.
struct RunPlace {
  JobRequest request;                  // Without its stop tokens. Its environment is what `access` allows.
  std::optional<ClientAccess> access;  // None for a local client's job.
  // Gives the environment for other slots. Only resize() calls it.
  std::function<Environment(const std::vector<int64_t>& slots)> environment_for;
  // Hears the job's final settings on the actor's thread, just before the supervisor starts.
  std::function<void(const GivenSettings&)> on_settled;
};

// The part that is the same for every executor.
RunPlace place_for(const JobRecord& job, GivenSettings settings, const JobHost& host);

class JobRun final : public Run, private JobObserver {
 public:
  // Spawns the actor. The listener gets a RunEnded however it ends.
  JobRun(JobRecord job, RunPlace place, RunListener listener, ActorSystem& actors);

  // The actor must have ended.
  ~JobRun() override;

  // Takes the supervisor's messages.
  template <class Message>
  void on(const Message& received);
  bool has_ended() const { return outcome_.has_value(); }

  void stop(bool saving) override;
  void finish(int64_t step) override { self_.send(troupe::message::Finish{step}); }
  void resize(int64_t number, const std::vector<int64_t>& slots) override;
  Progress take_events(std::vector<JobEvent>& events) override;

 private:
  void start();
  void end(const std::exception_ptr& error);
  void settle_request();
  bool has_published() const;
  void check_disk();
  void record_resume_state();

  // Calls `change` with the events locked.
  void report(const std::function<void()>& change);
  void add(JobEvent event);

  spdlog::logger& log() override { return *log_; }
  bool has_console() const override { return false; }
  void on_transfer(const std::string& what, int64_t bytes_done, int64_t bytes_total) override;
  void on_reaching(const std::filesystem::path& folder) override;
  void on_claimed(const std::vector<std::string>& lineage) override;
  void on_resuming(const std::vector<std::string>& entries, int64_t step) override;
  void on_ranks(const std::vector<RankStatus>& ranks) override;
  void on_resized(int64_t number) override;
  void on_gpu_left_out(const std::string& id, const std::string& reason) override;
  void on_start(const StepSchedule& schedule, int64_t steps_done) override;
  void on_step(const control::StepDone& step) override;
  void on_logged(const LoggedStep& entry) override;
  void on_evaluation(const control::EvaluationDone& evaluation) override;
  void on_publishing(const JobResult& result, const std::filesystem::path& staged) override;

  JobRecord job_;  // The record as at the start; only its resume_state and step are kept current.
  RunPlace place_;
  const RunListener listener_;
  std::stop_source stop_;
  std::stop_source cancel_;
  JobRequest request_;
  std::shared_ptr<spdlog::logger> log_;

  std::mutex events_mutex_;
  Progress progress_;
  std::vector<JobEvent> events_;
  bool events_announced_ = false;

  SupervisorAddress self_;
  std::unique_ptr<Supervisor> supervisor_;
  std::optional<JobResult> result_;
  std::optional<std::string> disk_excess_;  // The job is stopping because of this.
  std::optional<RunOutcome> outcome_;
  std::optional<std::stop_callback<std::function<void()>>> on_system_stop_;
};

}  // namespace troupe::service
