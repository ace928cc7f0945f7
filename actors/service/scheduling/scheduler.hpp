// Owns the slots, the unfinished jobs, their runs and the store. A client's request and the start of a run
// take effect only once they are on the disk. A run's reports describe what has already happened, so a failed
// write of them is retried until it succeeds.
#pragma once

#include <deque>

#include "actors/service/job_host.hpp"
#include "actors/service/runs/executor.hpp"
#include "actors/service/scheduling/holding.hpp"
#include "actors/service/scheduling/packing.hpp"
#include "actors/service/store/job_store.hpp"
#include "actors/service/store/state_folder.hpp"

namespace spdlog {
class logger;
}

namespace troupe::service {

// Its handlers block on the disk.
class Scheduler {
 public:
  struct Peers {
    const SchedulerAddress& self;
    const std::vector<CheckerAddress>& checkers;
    std::array<const QueryHandlerAddress*, 2> query_handlers;
    Responder& responder;
    spdlog::logger& log;
    std::function<void()> on_shut_down;  // Called once no job needs the service any more.
  };

  // Takes up what an earlier service left in the store. Throws InputError if that has jobs on a cluster, and
  // the executor cannot follow them.
  Scheduler(StateFolder& folder, JobStore& store, const JobHost& host, Executor& executor, int64_t max_queued,
            Peers peers);

  void on(message::Start);
  void on(message::Submit submit);
  void on(const message::Checked& checked);
  void on(const message::Steer& request);
  void on(const message::Prioritize& request);
  void on(const message::Retry& request);
  void on(const message::ResizeService& request);
  void on(const message::RunResized& resized);
  void on(const message::GpuLeftOut& fault);
  void on(message::JobEvents events);
  void on(const message::RecordResumeState& request);
  void on(const message::RunEnded& ended);
  void on(message::Tick);
  void on(message::Shutdown);

 private:
  struct Job {
    JobRecord record;
    std::unique_ptr<Run> run;
    Holding holding;  // Empty without a run.
    std::vector<JobEvent> unsaved_events;
    bool is_saved = true;
  };

  // Replies, and returns true, to a repeated request. Throws a Refusal if there is no room for a new job.
  bool is_repeated(const message::Submit& submit);
  void hand_out_checks();
  void admit(const message::Submit& submit, CheckedSubmission submission);

  // Each throws a Refusal.
  void check_room(int64_t new_jobs, const std::optional<std::string>& owner) const;
  void check_size(const JobRecord& job) const;
  void check_folder_is_free(const JobRecord& job, const Asker& asker) const;
  JobRecord job_for(const Asker& asker, int64_t id);

  // Why this service cannot run a job that an earlier one accepted.
  std::optional<std::string> objection_to(const JobRecord& job) const;
  bool has_devices_for(const JobRecord& job) const { return slots_.has_gpus() || !job.on_gpus; }
  int64_t slot_quota_of(const std::optional<std::string>& owner) const;

  void schedule();
  message::Holdup hand_out_slots();
  Claim claim_of(const Job& job) const;
  void take_over(Job& job);
  void start(Job& job, int64_t count);
  void grow(Job& job, int64_t count);
  void resize(Job& job, std::vector<int64_t> slots);
  void stop(Job& job, Stopping why, const std::string& reason);
  std::vector<int64_t> free_slots(int64_t count) const;
  int64_t slots_used() const;
  void publish_capacity() const;

  // Null once the job's run has ended.
  Job* running_job(int64_t id);
  void take_report(Job& job, JobStore::Sync may_lose);

  // Throws RunError, and then nothing has changed.
  void commit(Job& job, JobRecord changed, const std::string& reason);

  // For changes already made, so a failed write is retried. Once saved, a finished job leaves `jobs_`.
  void announce(Job& job, const std::string& reason);
  void save(Job& job, JobStore::Sync may_lose);

  void log_state(const JobRecord& job, const std::string& reason) const;
  void retry_after(const std::exception& failure);
  void tick_in(std::chrono::milliseconds delay);

  StateFolder& folder_;
  JobStore& store_;
  const JobHost& host_;
  Executor& executor_;
  const int64_t max_queued_;
  const Peers peers_;

  Slots slots_;
  bool needs_ranks_lock_;  // Ranks of this service or of the one before it are on this host.
  std::map<int64_t, Job> jobs_;
  Turns turns_;
  std::deque<message::Submit> unchecked_;
  std::vector<size_t> idle_checkers_;
  message::Holdup holdup_;  // As the query handlers have it.
  std::string last_complaint_;
  bool tick_coming_ = false;
  bool shutting_down_ = false;
};

}  // namespace troupe::service
