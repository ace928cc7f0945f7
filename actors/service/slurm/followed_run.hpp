// What the service knows of one run on Slurm, and what follows from that. It reads and writes the run's
// folder, and leaves Slurm's commands to its owner.
#pragma once

#include <mutex>

#include "actors/service/runs/executor.hpp"
#include "actors/service/slurm/run_folder.hpp"
#include "actors/service/slurm/slurm_call.hpp"

namespace troupe::service::slurm {

using FollowerListener =
    Address<message::JobEvents, message::RecordResumeState, message::RunResized, message::RunEnded>;

// The scheduler calls Run's methods, which never wait for a file. One other thread calls the rest, which
// throw as RunFolder's do, and may then be called again.
class FollowedRun final : public Run {
 public:
  // `is_new` if no earlier service can have submitted it.
  FollowedRun(const SlurmOptions& options, RunFolder folder, JobFile job, bool is_new,
              FollowerListener listener);

  void stop(bool saving) override;
  void finish(int64_t step) override;
  void resize(int64_t number, const std::vector<int64_t>& slots) override;
  Progress take_events(std::vector<JobEvent>& events) override;

  const RunFolder& folder() const { return folder_; }
  const Shape& shape() const { return job_.shape; }
  bool has_ended() const { return has_ended_; }

  // Passes on orders, and takes in the job's reports.
  void follow(Clock::time_point now);

  bool needs_submitting() const { return may_submit_ && is_prepared_ && !verdict_; }
  void hear_sbatch(const Answer& answer);

  // Takes the Slurm jobs that have this run's name, and returns those to cancel.
  std::vector<int64_t> hear_squeue(const std::vector<QueueEntry>& entries, Clock::time_point now);

  // If the job would use another node now: those that it has. Each question is given out once.
  std::optional<std::string> take_question() { return std::exchange(question_, std::nullopt); }
  void hear_of_free_node();

  // Shows clients why a job that has not started waits.
  void note_holdup(const std::string& reason);

 private:
  void prepare();
  void pass_on_orders(Clock::time_point now);
  void read_status(Clock::time_point now);
  void pass_on_events();
  void end_if_due();
  void end(RunOutcome outcome);
  void watch(const QueueEntry& entry, Clock::time_point now);
  void consider_growing(const QueueEntry& entry, Clock::time_point now);
  RunOutcome outcome_after(const QueueEntry* entry) const;
  void interrupt(std::string reason, bool saving);
  bool is_reporting() const { return status_ && !status_->outcome; }
  void set_pending(std::optional<std::string> reason);

  // Calls `change` with the mutex locked, and tells the scheduler.
  void report(const std::function<void()>& change);

  const SlurmOptions& options_;
  const RunFolder folder_;
  const FollowerListener listener_;
  JobFile job_;

  // The mutex guards these.
  std::mutex mutex_;
  Orders wishes_;
  std::optional<int64_t> resize_number_;
  int64_t wanted_ranks_;
  Progress progress_;
  std::vector<JobEvent> events_;
  bool events_announced_ = false;

  Orders orders_;  // As on the disk.
  std::optional<Status> status_;
  int64_t bytes_read_ = 0;
  std::optional<RunOutcome> verdict_;  // The service's own, which counts unless the job reports its end.
  bool is_prepared_ = false;
  bool may_submit_;
  bool has_ended_ = false;
  int64_t refusals_ = 0;
  std::string last_refusal_;

  Clock::time_point last_sign_of_life_;
  std::optional<Clock::time_point> cancelled_at_;
  std::optional<Clock::time_point> completing_since_;
  int64_t silent_polls_ = 0;
  int64_t polls_since_end_ = 0;

  // Of this turn.
  int64_t most_ranks_ = 0;  // That have made a step. 0 until then.
  Clock::time_point next_growth_;
  std::optional<std::string> question_;
};

}  // namespace troupe::service::slurm
