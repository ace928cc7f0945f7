#include "actors/service/slurm/followed_run.hpp"

#include <fmt/format.h>

#include <sstream>

#include "job/side_process.hpp"

namespace troupe::service::slurm {
namespace {

using Phase = QueueEntry::Phase;
using Ending = RunOutcome::Kind;

constexpr size_t most_waiting_events = 10'000;
constexpr int64_t most_refusals = 3;

// Silence is counted in polls as well, since the service itself may have been stalled.
constexpr int64_t most_silent_polls = 12;
constexpr std::chrono::seconds longest_silence{20};
constexpr std::chrono::seconds longest_start{600};
constexpr std::chrono::seconds longest_completion{300};
constexpr std::chrono::seconds time_to_obey_cancel{30};
constexpr std::chrono::seconds freshness{3};

constexpr const char* to_grow = "it is moving to an allocation with more ranks";

Clock::duration duration_of(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

bool differ(const ResumeState& one, const ResumeState& other) {
  return JobRecord{.resume_state = one}.stored() != JobRecord{.resume_state = other}.stored();
}

// An earlier service may have left a second submission.
const QueueEntry* main_entry(const std::vector<QueueEntry>& entries, std::optional<int64_t> claimant) {
  const auto found = std::ranges::find_if(entries, [&](const QueueEntry& entry) {
    return claimant ? entry.id == *claimant : entry.phase() != Phase::ended;
  });
  if (found != entries.end()) return &*found;
  return claimant || entries.empty() ? nullptr : &entries.back();
}

std::string waiting_reason(const QueueEntry& entry) {
  const bool has_reason = !entry.reason.empty() && entry.reason != "None";
  return as_one_line(fmt::format("Slurm job {} is {}{}", entry.id, entry.state,
                                 has_reason ? fmt::format(" ({})", entry.reason) : ""));
}

}  // namespace

FollowedRun::FollowedRun(const SlurmOptions& options, RunFolder folder, JobFile job, bool is_new,
                         FollowerListener listener)
    : options_(options),
      folder_(std::move(folder)),
      listener_(std::move(listener)),
      job_(std::move(job)),
      wishes_{.finish_step = job_.record.stop_step},
      wanted_ranks_(job_.shape.ranks),
      progress_(job_.record.progress),
      may_submit_(is_new) {
  // The store has the events up to this offset, since it saves them together with the progress.
  int64_t run = 0;
  int64_t bytes = 0;
  if (std::istringstream(progress_.executor_state) >> run >> bytes && run == job_.record.runs)
    bytes_read_ = bytes;
  if (const Stopping why = job_.record.stopping; why != Stopping::no && why != Stopping::stop)
    stop(why != Stopping::cancel);
}

void FollowedRun::stop(bool saving) {
  const std::lock_guard lock(mutex_);
  wishes_.stop = true;
  wishes_.saving = wishes_.saving && saving;
  wishes_.interruption.clear();
}

void FollowedRun::interrupt(std::string reason, bool saving) {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(wishes_.stop, true)) wishes_.interruption = std::move(reason);
  wishes_.saving = wishes_.saving && saving;
}

void FollowedRun::finish(int64_t step) {
  const std::lock_guard lock(mutex_);
  wishes_.finish_step = step;
}

void FollowedRun::resize(int64_t number, const std::vector<int64_t>& slots) {
  const std::lock_guard lock(mutex_);
  resize_number_ = number;
  wanted_ranks_ = std::ssize(slots);
}

Progress FollowedRun::take_events(std::vector<JobEvent>& events) {
  const std::lock_guard lock(mutex_);
  events_announced_ = false;
  for (JobEvent& event : std::exchange(events_, {})) events.push_back(std::move(event));
  return progress_;
}

void FollowedRun::report(const std::function<void()>& change) {
  const std::lock_guard lock(mutex_);
  change();
  if (!std::exchange(events_announced_, true)) listener_.send(message::JobEvents{job_.record.id});
}

// Only this thread changes the progress, so it may read it without the mutex.
void FollowedRun::set_pending(std::optional<std::string> reason) {
  if (progress_.pending == reason) return;
  report([&] {
    progress_.pending = std::move(reason);
    if (progress_.pending) progress_.ranks.clear();
  });
}

void FollowedRun::note_holdup(const std::string& reason) {
  if (progress_.pending) set_pending(reason);
}

void FollowedRun::follow(Clock::time_point now) {
  if (!is_prepared_) {
    last_sign_of_life_ = now;
    prepare();
  }
  // Its batch job then ends by itself. If the folder above is gone too, a mount may be missing for a while.
  if (!std::filesystem::exists(folder_.path()) && std::filesystem::exists(folder_.path().parent_path()))
    return end({Ending::interrupted, "its folder in slurm_dir was removed"});
  pass_on_orders(now);
  read_status(now);
  pass_on_events();
  end_if_due();
}

void FollowedRun::prepare() {
  if (const std::optional<JobFile> earlier = folder_.job()) {
    job_.shape = earlier->shape;
    orders_ = folder_.orders();
    // The store may have missed the reason for the stop, and then the job is to go on.
    if (orders_.stop)
      interrupt(orders_.interruption.empty() ? "pre-empted" : orders_.interruption, orders_.saving);
  } else {
    folder_.write(job_);
  }
  is_prepared_ = true;
}

// An allocation cannot change its size, so the job gets a new one. Growing can wait until there are nodes.
void FollowedRun::pass_on_orders(Clock::time_point now) {
  std::unique_lock lock(mutex_);
  const std::optional<int64_t> resize = std::exchange(resize_number_, std::nullopt);
  const bool fits = wanted_ranks_ >= job_.shape.ranks;
  lock.unlock();
  if (!fits) interrupt("it is moving to an allocation with fewer ranks", true);
  if (resize && fits) {
    listener_.send(message::RunResized{job_.record.id, *resize});
    next_growth_ = now;
  }
  lock.lock();
  const Orders wishes = wishes_;
  lock.unlock();
  if (wishes != orders_) folder_.write(wishes);
  orders_ = wishes;
  if (!orders_.saving && !cancelled_at_) cancelled_at_ = now;
  if (orders_.stop && !status_ && !verdict_ && folder_.claim(RunFolder::nobody) == RunFolder::nobody)
    verdict_ = orders_.outcome();
}

void FollowedRun::read_status(Clock::time_point now) {
  std::optional<Status> status = folder_.status();
  if (!status || (status_ && status_->beat == status->beat)) return;
  const std::optional<int64_t> slurm_job = folder_.claimant();
  if (differ(status->resume_state, status_ ? status_->resume_state : job_.record.resume_state)) {
    listener_.send(message::RecordResumeState{job_.record.id, status->resume_state,
                                              std::make_shared<std::promise<void>>()});
  }
  if (status->outcome) {
    most_ranks_ = 0;
  } else if (is_reporting() && !status_->progress.ranks.empty() &&
             status->progress.step > status_->progress.step) {
    if (most_ranks_ == 0) next_growth_ = now + duration_of(options_.regrow_seconds);
    most_ranks_ = std::max(most_ranks_, std::ssize(status->progress.ranks));
  }
  status_ = std::move(status);
  last_sign_of_life_ = now;
  silent_polls_ = 0;
  report([&] {
    const std::string offset = std::exchange(progress_, status_->progress).executor_state;
    progress_.executor_state = offset;
    progress_.pending.reset();
    progress_.slurm_job_id = slurm_job;
  });
}

void FollowedRun::pass_on_events() {
  if (!status_ || bytes_read_ >= status_->event_bytes) return;
  if (const std::lock_guard lock(mutex_); events_.size() >= most_waiting_events) return;
  std::vector<JobEvent> events;
  bytes_read_ = folder_.read_events(bytes_read_, status_->event_bytes, events);
  report([&] {
    events_.insert(events_.end(), events.begin(), events.end());
    progress_.executor_state = fmt::format("{} {}", job_.record.runs, bytes_read_);
  });
}

// After an interruption Slurm may yet requeue the job, so only its word ends such a run.
void FollowedRun::end_if_due() {
  const bool is_settled = status_ && status_->outcome && status_->outcome->kind != Ending::interrupted;
  if ((!is_settled && !verdict_) || (status_ && bytes_read_ < status_->event_bytes)) return;
  // A node that Slurm has given up may still be running the job.
  if (is_reporting()) folder_.write(Orders{.stop = true, .saving = false});
  const RunOutcome& outcome = is_settled ? *status_->outcome : *verdict_;
  end(outcome.kind == Ending::stopped ? orders_.outcome() : outcome);
}

void FollowedRun::end(RunOutcome outcome) {
  has_ended_ = true;
  listener_.send(message::RunEnded{job_.record.id, std::move(outcome)});
}

// A submission that seems to have failed may have arrived, so squeue is asked before another.
void FollowedRun::hear_sbatch(const Answer& answer) {
  may_submit_ = false;
  if (answer.succeeded) return folder_.write_number("submitted", 1);
  last_refusal_ = answer.last_words();
  refusals_ = is_passing_refusal(answer.printed) ? 0 : refusals_ + 1;
  set_pending("Slurm has not taken it yet: " + last_refusal_);
}

std::vector<int64_t> FollowedRun::hear_squeue(const std::vector<QueueEntry>& entries, Clock::time_point now) {
  if (!is_prepared_ || verdict_) return {};
  read_status(now);
  const std::optional<int64_t> claimant = folder_.claimant();
  const bool was_submitted = claimant || folder_.number("submitted");
  if (entries.empty() && !was_submitted) {
    may_submit_ = true;
    if (refusals_ >= most_refusals) verdict_ = {Ending::refused, "Slurm refused the job: " + last_refusal_};
    return {};
  }
  may_submit_ = false;
  if (!was_submitted) folder_.write_number("submitted", 1);

  const QueueEntry* entry = main_entry(entries, claimant);
  if (entry != nullptr) watch(*entry, now);
  if (entry != nullptr && entry->phase() != Phase::ended &&
      (!completing_since_ || now - *completing_since_ < longest_completion)) {
    polls_since_end_ = 0;
  } else if (++polls_since_end_ > 1) {
    // The second poll gives the job's last report time to arrive.
    folder_.claim(RunFolder::nobody);
    verdict_ = outcome_after(entry);
  }

  const bool disobeys = cancelled_at_ && now - *cancelled_at_ >= time_to_obey_cancel;
  std::vector<int64_t> unwanted;
  for (const QueueEntry& each : entries) {
    if (each.phase() != Phase::waiting && each.phase() != Phase::running) continue;
    if (&each == entry ? orders_.stop && (progress_.pending || disobeys) : claimant.has_value())
      unwanted.push_back(each.id);
  }
  return unwanted;
}

void FollowedRun::watch(const QueueEntry& entry, Clock::time_point now) {
  if (progress_.slurm_job_id != entry.id) report([&] { progress_.slurm_job_id = entry.id; });
  completing_since_ =
      entry.phase() == Phase::completing ? std::optional(completing_since_.value_or(now)) : std::nullopt;
  if (entry.phase() == Phase::waiting) {
    // The job may have started since squeue looked.
    if (!progress_.pending && is_reporting() && now - last_sign_of_life_ < freshness) return;
    last_sign_of_life_ = now;
    silent_polls_ = 0;
    return set_pending(waiting_reason(entry));
  }
  if (entry.phase() != Phase::running) return;
  if (progress_.pending) set_pending(fmt::format("Slurm job {} is starting", entry.id));
  // Under --no-kill, Slurm keeps a job whose batch host is gone.
  const bool has_started = status_ && !progress_.pending;
  if (++silent_polls_ > most_silent_polls &&
      now - last_sign_of_life_ > (has_started ? longest_silence : longest_start)) {
    interrupt(fmt::format("the first node of Slurm job {} fell silent", entry.id), false);
    cancelled_at_ = now - time_to_obey_cancel;
  }
  consider_growing(entry, now);
}

void FollowedRun::consider_growing(const QueueEntry& entry, Clock::time_point now) {
  if (!job_.shape.is_elastic || most_ranks_ == 0 || now < next_growth_ || orders_.stop ||
      orders_.finish_step || silent_polls_ > most_silent_polls)
    return;
  next_growth_ = now + duration_of(options_.regrow_seconds);
  std::unique_lock lock(mutex_);
  const Shape wanted = shape_for(options_, wanted_ranks_, 1, job_.shape.threads, job_.shape.on_gpus);
  lock.unlock();
  if (entry.nodes < wanted.nodes) {
    question_ = entry.node_list;
  } else if (wanted.ranks > job_.shape.ranks || std::ssize(progress_.ranks) < most_ranks_) {
    interrupt(to_grow, true);
  }
}

void FollowedRun::hear_of_free_node() { interrupt(to_grow, true); }

RunOutcome FollowedRun::outcome_after(const QueueEntry* entry) const {
  if (orders_.stop) return orders_.outcome();
  const RunOutcome* reported = status_ && status_->outcome ? &*status_->outcome : nullptr;
  const std::string state = entry != nullptr ? entry->state : "";
  const std::string job = entry != nullptr ? fmt::format("Slurm job {}", entry->id) : "its Slurm job";
  if (state == "CANCELLED")
    return {Ending::failed, job + " was cancelled in Slurm; `troupe retry` goes on from its last checkpoint"};
  if (state == "DEADLINE") return {Ending::failed, job + " missed its deadline"};
  if (state == "PREEMPTED") return {Ending::interrupted, job + " was pre-empted"};
  if (state == "TIMEOUT") return {Ending::interrupted, job + " reached its time limit"};
  if (reported != nullptr && !reported->error.empty()) return *reported;
  if (reported != nullptr)
    return {Ending::interrupted, job + " was told to stop, as it is ahead of its time limit"};
  const std::string words = folder_.last_words();
  if (!status_ && (state == "FAILED" || state == "COMPLETED")) {
    return {Ending::failed,
            fmt::format(
                "{} ended before troupe started; check that every node has troupe and slurm_dir {} at "
                "the same paths as the service{}{}",
                job, folder_.path().parent_path().parent_path().string(), words.empty() ? "" : ": ", words)};
  }
  return {Ending::interrupted, fmt::format("{} {}{}{}", job, state.empty() ? "is gone" : "ended as " + state,
                                           words.empty() ? "" : ": ", words)};
}

}  // namespace troupe::service::slurm
