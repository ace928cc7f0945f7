// One run of a job, from its start to its end or its next stop. It is an actor of the service that runs the
// job's supervisor, and buffers the supervisor's reports until the scheduler takes them.
#pragma once

#include <mutex>

#include "actors/protocol.hpp"
#include "actors/service/job_host.hpp"
#include "actors/service/protocol.hpp"
#include "job/job_observer.hpp"
#include "job/job_request.hpp"
#include "job/output/history.hpp"

namespace troupe {
class ActorSystem;
class Supervisor;
}  // namespace troupe

namespace troupe::service {

class JobRun final : private JobObserver {
 public:
  // Spawns the actor. The scheduler monitors it, and gets a RunEnded however it ends.
  JobRun(JobRecord job, GivenSettings settings, std::vector<int64_t> slots, const JobHost& host,
         const SchedulerAddress& scheduler, ActorSystem& actors);

  // The actor must have ended.
  ~JobRun() override;

  // Takes the supervisor's messages.
  template <class Message>
  void on(const Message& received);
  bool has_ended() const { return outcome_.has_value(); }

  const std::vector<int64_t>& slots() const { return slots_; }

  // A stop without saving overrides one that saves.
  void stop(bool saving);

  // Ends the job early, with a model of at least this step.
  void finish(int64_t step) { self_.send(troupe::message::Finish{step}); }

  // Returns the latest progress, and appends the events since the last call.
  Progress take_events(std::vector<JobEvent>& events);

 private:
  void start();
  void end(const std::exception_ptr& error);
  void settle_request();
  bool has_published() const;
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
  void on_start(const StepSchedule& schedule, int64_t steps_done) override;
  void on_step(const control::StepDone& step) override;
  void on_logged(const LoggedStep& entry) override;
  void on_evaluation(const control::EvaluationDone& evaluation) override;
  void on_publishing(const JobResult& result, const std::filesystem::path& staged) override;

  JobRecord job_;  // The record as at the start; only its resume_state and step are kept current.
  const std::vector<int64_t> slots_;
  const JobHost& host_;
  const SchedulerAddress& scheduler_;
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
  std::optional<RunOutcome> outcome_;
  std::optional<std::stop_callback<std::function<void()>>> on_system_stop_;
};

}  // namespace troupe::service
