#include "actors/service/scheduling/scheduler.hpp"

#include <spdlog/logger.h>

#include <nlohmann/json.hpp>
#include <numeric>

#include "actors/service/requests/sweep.hpp"
#include "actors/service/scheduling/job_life.hpp"

namespace troupe::service {
namespace {

using Sync = JobStore::Sync;

constexpr size_t most_unchecked = 64;
constexpr size_t most_unsaved_events = 10'000;
constexpr std::chrono::milliseconds retry_delay{500};

// Takes the place of a submission's digest, which is hexadecimal.
constexpr const char* retry_digest = "retry";

Json receipt_for(const message::Submit& submit, int64_t first_id, bool created,
                 const std::vector<std::string>& warnings) {
  std::vector<int64_t> ids(jobs_in_grid(submit.grid));
  std::iota(ids.begin(), ids.end(), first_id);
  Json receipt{{"job_id", first_id}, {"created", created}};
  if (!submit.grid.empty()) receipt["job_ids"] = ids;
  if (!warnings.empty()) receipt["warnings"] = warnings;
  return receipt;
}

}  // namespace

Scheduler::Scheduler(StateFolder& folder, JobStore& store, const JobHost& host, Executor& executor,
                     int64_t max_queued, Peers peers)
    : folder_(folder),
      store_(store),
      host_(host),
      executor_(executor),
      max_queued_(max_queued),
      peers_(std::move(peers)),
      slots_(host.slots),
      needs_ranks_lock_(!executor.outlasts_service()) {
  for (size_t checker = 0; checker < peers_.checkers.size(); ++checker) idle_checkers_.push_back(checker);
  for (JobRecord& record : store_.unfinished()) {
    jobs_[record.id].record = record;
    if (record.state != JobState::running) continue;
    if (record.on_cluster && !executor_.outlasts_service()) {
      throw InputError(
          "job {} was handed to Slurm, and may still run there; serve with --executor slurm until it has "
          "ended or is paused",
          record.id);
    }
    if (!record.on_cluster) needs_ranks_lock_ = true;
  }
}

void Scheduler::on(message::Start /*start*/) {
  publish_capacity();
  const auto was_running = [](const auto& entry) { return entry.second.record.state == JobState::running; };
  try {
    if (std::ranges::any_of(jobs_, was_running)) store_.skip_sequence_numbers();
  } catch (const RunError& failure) {
    retry_after(failure);
  }
  for (auto next = jobs_.begin(); next != jobs_.end();) {
    Job& job = next++->second;
    std::optional<std::string> reason;
    if (job.record.state == JobState::running && job.record.on_cluster) {
      take_over(job);
    } else if (job.record.state == JobState::running) {
      reason = recover(job.record);
    }
    // A job that lacks only the base's slots stays queued, for a service without the base.
    const bool fits_host = job.record.fewest_asked() <= slots_.count() && has_devices_for(job.record);
    if (job.record.state == JobState::queued && !fits_host) {
      reason = objection_to(job.record);
      job.record.state = JobState::paused;
    }
    if (reason) announce(job, *reason);
  }
  if (needs_ranks_lock_ && !folder_.lock_ranks())
    peers_.log.info("No job starts until the ranks of the earlier service are gone");
  schedule();
}

int64_t Scheduler::slot_quota_of(const std::optional<std::string>& owner) const {
  return owner ? host_.quotas.slots.value_or(INT64_MAX) : INT64_MAX;
}

std::optional<std::string> Scheduler::objection_to(const JobRecord& job) const {
  if (!has_devices_for(job)) return "it needs GPUs, and this service has none";
  if (job.fewest_asked() > slots_.most_for_a_job()) return slots_.shortage_for(job.fewest_asked());
  if (const int64_t quota = slot_quota_of(job.owner); job.fewest_asked() > quota)
    return quota_shortage_for(job.fewest_asked(), quota);
  return std::nullopt;
}

void Scheduler::check_size(const JobRecord& job) const {
  const char* setting = job.min_slots ? "min_processes" : "num_processes";
  if (job.fewest_asked() > slots_.most_for_a_job()) {
    throw Refusal("invalid_job", "{} {} takes as many slots, and {}; {}", setting, job.fewest_asked(),
                  slots_.shortage(),
                  slots_.most_for_a_job() > 0
                      ? "use fewer ranks, or serve with more --slots"
                      : "to run jobs beside it, serve with more --slots than the base has ranks");
  }
  if (const int64_t quota = slot_quota_of(job.owner); job.fewest_asked() > quota) {
    throw Refusal(
        "forbidden",
        "{} {} takes as many slots, and a key's quota is {}; use fewer ranks, or ask the operator for more",
        setting, job.fewest_asked(), quota);
  }
}

bool Scheduler::is_repeated(const message::Submit& submit) {
  const std::optional<JobStore::Submission> earlier =
      submit.request_id ? store_.find_submission(submit.asker.caller.key_name, *submit.request_id)
                        : std::nullopt;
  if (earlier && earlier->digest != submit.digest) {
    throw Refusal("conflict", "request_id '{}' is that of job {}, which has other settings; use a new one",
                  *submit.request_id, earlier->job_id);
  }
  if (earlier) {
    peers_.responder.accept(submit.asker, receipt_for(submit, earlier->job_id, false, {}));
    return true;
  }
  check_room(jobs_in_grid(submit.grid), submit.asker.caller.key_name);
  return false;
}

void Scheduler::check_room(int64_t new_jobs, const std::optional<std::string>& owner) const {
  if (new_jobs > max_queued_) {
    throw Refusal("invalid_job", "the grid has {} jobs, and this service's max_queued is {}; split the sweep",
                  new_jobs, max_queued_);
  }
  if (shutting_down_) throw Refusal("unavailable", "the service is shutting down; try again once it is back");
  if (const std::optional<int64_t>& quota = host_.quotas.queued_jobs; owner && quota) {
    if (new_jobs > *quota) {
      throw Refusal(
          "forbidden",
          "the request has {} jobs, and a key's quota of unfinished jobs is {}; submit fewer at once",
          new_jobs, *quota);
    }
    const int64_t own =
        std::ranges::count_if(jobs_, [&](const auto& entry) { return entry.second.record.owner == owner; });
    if (own + new_jobs > *quota) {
      throw Refusal(
          "busy",
          "this key has {} unfinished jobs, and its quota is {}; wait for some to end, or cancel some", own,
          *quota);
    }
  }
  if (std::ssize(jobs_) + new_jobs > max_queued_)
    throw Refusal("busy",
                  "the service would have more unfinished jobs than its max_queued of {}; try again later",
                  max_queued_);
}

void Scheduler::on(message::Submit submit) {
  peers_.responder.attempt(submit.asker, [&] {
    if (is_repeated(submit)) return;
    if (unchecked_.size() + peers_.checkers.size() - idle_checkers_.size() >= most_unchecked)
      throw Refusal("busy", "{} submissions are being checked; try again later", most_unchecked);
    submit.default_ranks =
        std::clamp<int64_t>(slot_quota_of(submit.asker.caller.key_name), 1, slots_.default_ranks());
    unchecked_.push_back(submit);
  });
  hand_out_checks();
}

void Scheduler::hand_out_checks() {
  for (; !unchecked_.empty() && !idle_checkers_.empty(); unchecked_.pop_front(), idle_checkers_.pop_back())
    peers_.checkers[idle_checkers_.back()].send(
        message::Check{idle_checkers_.back(), std::move(unchecked_.front())});
}

void Scheduler::on(const message::Checked& checked) {
  idle_checkers_.push_back(checked.checker);
  hand_out_checks();
  if (!checked.submission) return;
  peers_.responder.attempt(checked.submit.asker, [&] { admit(checked.submit, *checked.submission); });
  schedule();
}

void Scheduler::check_folder_is_free(const JobRecord& job, const Asker& asker) const {
  for (const auto& [id, other] : jobs_) {
    if (other.record.output_dir != job.output_dir) continue;
    throw Refusal("conflict", "output_dir {} is that of {}, which is {}; choose another", job.output_dir,
                  asker.may_see(other.record.owner) ? fmt::format("job {}", id) : "another client's job",
                  name_of(other.record.shown_state()));
  }
}

void Scheduler::admit(const message::Submit& submit, CheckedSubmission submission) {
  // A client's second try may have overtaken its first.
  if (is_repeated(submit)) return;
  for (CheckedJob& job : submission.jobs) {
    try {
      check_size(job.record);
      check_folder_is_free(job.record, submit.asker);
    } catch (const Refusal& refusal) {
      if (submit.grid.empty()) throw;
      refuse_sweep(submit.grid, &job - submission.jobs.data(), refusal);
    }
    job.record.submitted_at = seconds_since_1970();
  }
  const CheckedJob& first = submission.jobs.front();
  const std::vector<JobRecord> records =
      submit.grid.empty() ? std::vector<JobRecord>{store_.add(first.record, first.settings, submit.digest)}
                          : store_.add_sweep(submission.jobs, submit.digest);
  for (const JobRecord& record : records) {
    jobs_[record.id].record = record;
    log_state(record, "");
  }
  peers_.responder.accept(submit.asker, receipt_for(submit, records.front().id, true, submission.warnings));
}

JobRecord Scheduler::job_for(const Asker& asker, int64_t id) {
  const auto unfinished = jobs_.find(id);
  std::optional<JobRecord> record = unfinished != jobs_.end() ? unfinished->second.record : store_.find(id);
  if (!record || !asker.may_see(record->owner)) throw Refusal::of_unknown_job(id);
  return std::move(*record);
}

void Scheduler::on(const message::Steer& request) {
  peers_.responder.attempt(request.asker, [&] {
    JobRecord record = job_for(request.asker, request.job_id);
    if (steer(record, request.way)) {
      if (const std::optional<std::string> objection = objection_to(record);
          objection && record.state == JobState::queued)
        throw Refusal("conflict", "job {} cannot run here: {}", record.id, *objection);
      Job& job = jobs_.at(record.id);
      commit(job, record,
             request.way == message::Steer::Way::stop ? "a client asked it to end early and save its model"
                                                      : "a client asked for it");
      if (job.run && record.stopping == Stopping::stop) {
        job.run->finish(*record.stop_step);
      } else if (job.run) {
        job.run->stop(record.stopping != Stopping::cancel);
      }
      if (is_final(record.state)) jobs_.erase(record.id);
    }
    peers_.responder.accept(request.asker, record.stance());
  });
  schedule();
}

void Scheduler::on(const message::Prioritize& request) {
  peers_.responder.attempt(request.asker, [&] {
    JobRecord record = job_for(request.asker, request.job_id);
    if (is_final(record.state))
      throw Refusal("conflict", "job {} has ended, so its priority no longer counts", record.id);
    if (std::exchange(record.priority, request.priority) != request.priority)
      commit(jobs_.at(record.id), record, fmt::format("its priority is now {}", record.priority));
    peers_.responder.accept(request.asker, record.stance());
  });
  schedule();
}

// The new job's request_id follows from the old one's id, which makes the request safe to repeat.
void Scheduler::on(const message::Retry& request) {
  peers_.responder.attempt(request.asker, [&] {
    JobRecord again = retry_of(job_for(request.asker, request.job_id));
    if (const std::optional<JobStore::Submission> earlier =
            store_.find_submission(again.owner, *again.request_id)) {
      if (earlier->digest != retry_digest) {
        throw Refusal("conflict", "job {} has taken the request_id '{}'; submit job {} again instead",
                      earlier->job_id, *again.request_id, request.job_id);
      }
      return peers_.responder.accept(request.asker, {{"job_id", earlier->job_id}, {"created", false}});
    }
    if (const std::optional<std::string> objection = objection_to(again))
      throw Refusal("conflict", "job {} cannot run here: {}", request.job_id, *objection);
    check_room(1, again.owner);
    check_folder_is_free(again, request.asker);
    again.submitted_at = seconds_since_1970();
    const std::string reason = *again.request_id;
    again = store_.add(again, store_.settings_of(request.job_id), retry_digest, reason);
    jobs_[again.id].record = again;
    log_state(again, reason);
    peers_.responder.accept(request.asker, {{"job_id", again.id}, {"created", true}});
  });
  schedule();
}

void Scheduler::on(message::Tick /*tick*/) {
  tick_coming_ = false;
  for (auto next = jobs_.begin(); next != jobs_.end();) {
    Job& job = next++->second;
    if (!job.is_saved) save(job, Sync::nothing);
  }
  schedule();
}

void Scheduler::commit(Job& job, JobRecord changed, const std::string& reason) {
  std::vector<JobEvent> events = job.unsaved_events;
  events.push_back(JobEvent::of_state(changed, reason));
  store_.save(changed, events);
  log_state(changed, reason);
  job.record = std::move(changed);
  job.unsaved_events.clear();
  job.is_saved = true;
}

void Scheduler::announce(Job& job, const std::string& reason) {
  log_state(job.record, reason);
  job.unsaved_events.push_back(JobEvent::of_state(job.record, reason));
  save(job, Sync::nothing);
}

void Scheduler::save(Job& job, Sync may_lose) {
  std::vector<JobEvent>& events = job.unsaved_events;
  try {
    store_.save(job.record, events, job.is_saved ? may_lose : Sync::nothing);
  } catch (const RunError& failure) {
    job.is_saved = false;
    if (events.size() > most_unsaved_events) events.erase(events.begin(), events.end() - most_unsaved_events);
    return retry_after(failure);
  }
  events.clear();
  job.is_saved = true;
  last_complaint_.clear();
  if (is_final(job.record.state)) jobs_.erase(jobs_.find(job.record.id));
}

void Scheduler::log_state(const JobRecord& job, const std::string& reason) const {
  // Quoting keeps a client's text from passing for lines of the log.
  peers_.log.info("Job {} {}: {}{}", job.id, json_text(job.name),
                  job.stopping == Stopping::no ? name_of(job.shown_state()) : "stopping",
                  reason.empty() ? "" : " " + json_text(abridged(reason)));
}

void Scheduler::retry_after(const std::exception& failure) {
  if (std::exchange(last_complaint_, failure.what()) != failure.what())
    peers_.log.error("{}. Running jobs go on, and no other starts until this passes", failure.what());
  tick_in(retry_delay);
}

void Scheduler::tick_in(std::chrono::milliseconds delay) {
  if (!std::exchange(tick_coming_, true)) peers_.self.send(message::Tick{}, delay);
}

}  // namespace troupe::service
