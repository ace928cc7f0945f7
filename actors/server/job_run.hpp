// One run of a job, from its start to its end or its next stop: a thread that waits for its supervisor, and
// what the supervisor has reported since the scheduler last looked.
#pragma once

#include <mutex>
#include <thread>

#include "actors/server/job_host.hpp"
#include "actors/server/protocol.hpp"
#include "actors/service/job_observer.hpp"
#include "actors/service/job_request.hpp"

namespace troupe::server {

class JobRun final : private JobObserver {
 public:
  // It always ends with a RunEnded for the scheduler.
  JobRun(JobRecord job, GivenSettings settings, std::vector<int64_t> slots, const JobHost& host,
         const SchedulerAddress& scheduler);

  // Stops the job without saving, and waits for that.
  ~JobRun() override;

  const std::vector<int64_t>& slots() const { return slots_; }

  // Only the first call counts.
  void stop(bool saving);

  // Returns the latest progress, and appends the events since the last call.
  Progress take_news(std::vector<JobEvent>& events);

 private:
  RunOutcome run();
  void settle_request();
  bool has_published() const;
  void bequeath();

  // Calls `change` with the news locked.
  void report(const std::function<void()>& change);
  void add(JobEvent event);

  spdlog::logger& log() override { return *log_; }
  bool has_console() const override { return false; }
  void on_transfer(const std::string& what, int64_t bytes_done, int64_t bytes_total) override;
  void on_reaching(const std::filesystem::path& folder) override;
  void on_claimed() override;
  void on_ranks(const std::vector<RankStatus>& ranks) override;
  void on_start(const Timetable& timetable, int64_t steps_done) override;
  void on_step(const control::StepDone& step) override;
  void on_logged(const LoggedStep& entry) override;
  void on_evaluation(const control::EvaluationDone& evaluation) override;
  void on_publishing(const JobResult& result, const std::filesystem::path& staged) override;

  JobRecord job_;  // As at the start, but for its legacy.
  const std::vector<int64_t> slots_;
  const JobHost& host_;
  const SchedulerAddress& scheduler_;
  std::stop_source stop_;
  JobRequest request_;
  std::shared_ptr<spdlog::logger> log_;

  std::mutex news_mutex_;
  Progress progress_;
  std::vector<JobEvent> events_;
  bool news_announced_ = false;

  std::thread thread_;
};

}  // namespace troupe::server
