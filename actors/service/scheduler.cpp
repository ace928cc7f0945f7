#include "actors/service/scheduler.hpp"

#include <spdlog/logger.h>

#include <nlohmann/json.hpp>

#include "actors/service/job_life.hpp"
#include "actors/service/packing.hpp"

namespace troupe::service {
namespace {

using Sync = JobStore::Sync;

constexpr size_t most_unchecked = 64;
constexpr size_t most_unsaved_events = 10'000;
constexpr std::chrono::milliseconds retry_delay{500};
constexpr std::chrono::milliseconds lock_delay{20};

}  // namespace

Scheduler::Scheduler(StateFolder& folder, JobStore& store, const JobHost& host, int64_t max_queued,
                     Peers peers)
    : folder_(folder), store_(store), host_(host), max_queued_(max_queued), peers_(std::move(peers)) {
  for (size_t checker = 0; checker < peers_.checkers.size(); ++checker) idle_checkers_.push_back(checker);
  for (JobRecord& record : store_.unfinished()) jobs_[record.id].record = record;
}

void Scheduler::on(message::Start /*start*/) {
  const auto was_running = [](const auto& entry) { return entry.second.record.state == JobState::running; };
  try {
    if (std::ranges::any_of(jobs_, was_running)) store_.skip_sequence_numbers();
  } catch (const RunError& failure) {
    retry_after(failure);
  }
  for (auto next = jobs_.begin(); next != jobs_.end();) {
    Job& job = next++->second;
    std::optional<std::string> reason;
    if (job.record.state == JobState::running) reason = recover(job.record);
    if (job.record.state == JobState::queued && objection_to(job.record)) {
      reason = objection_to(job.record);
      job.record.state = JobState::paused;
    }
    if (reason) announce(job, *reason);
  }
  if (!folder_.lock_ranks()) peers_.log.info("No job starts until the ranks of the earlier service are gone");
  schedule();
}

std::optional<std::string> Scheduler::objection_to(const JobRecord& job) const {
  if (job.on_gpus && !host_.slots.has_gpus()) return "it needs GPUs, and this service has none";
  if (job.slots <= host_.slots.count()) return std::nullopt;
  return fmt::format("it needs {} slots, and this service has {}", job.slots, host_.slots.count());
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
    peers_.responder.accept(submit.asker, {{"job_id", earlier->job_id}, {"created", false}});
    return true;
  }
  if (shutting_down_) throw Refusal("unavailable", "the service is shutting down; try again once it is back");
  if (std::ssize(jobs_) >= max_queued_)
    throw Refusal("busy", "the service has {} unfinished jobs, which is its max_queued; try again later",
                  jobs_.size());
  return false;
}

void Scheduler::on(message::Submit submit) {
  peers_.responder.attempt(submit.asker, [&] {
    if (is_repeated(submit)) return;
    if (unchecked_.size() + peers_.checkers.size() - idle_checkers_.size() >= most_unchecked)
      throw Refusal("busy", "{} submissions are being checked; try again later", most_unchecked);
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
  if (!checked.job) return;
  peers_.responder.attempt(checked.submit.asker, [&] { admit(checked.submit, *checked.job); });
  schedule();
}

void Scheduler::admit(const message::Submit& submit, const CheckedJob& checked) {
  // A client's second try may have overtaken its first.
  if (is_repeated(submit)) return;
  JobRecord record = checked.record;
  for (const auto& [id, other] : jobs_) {
    if (other.record.output_dir != record.output_dir) continue;
    throw Refusal(
        "conflict", "output_dir {} is that of {}, which is {}; choose another", record.output_dir,
        submit.asker.may_see(other.record.owner) ? fmt::format("job {}", id) : "another client's job",
        name_of(other.record.state));
  }
  record.submitted_at = seconds_since_1970();
  record = store_.add(std::move(record), checked.settings, submit.digest);
  jobs_[record.id].record = record;
  log_state(record, "");
  peers_.responder.accept(submit.asker, {{"job_id", record.id}, {"created", true}});
}

void Scheduler::on(const message::Steer& request) {
  peers_.responder.attempt(request.asker, [&] {
    const auto unfinished = jobs_.find(request.job_id);
    std::optional<JobRecord> record =
        unfinished != jobs_.end() ? unfinished->second.record : store_.find(request.job_id);
    if (!record || !request.asker.may_see(record->owner)) throw Refusal::of_unknown_job(request.job_id);
    if (steer(*record, request.way)) {
      if (const std::optional<std::string> objection = objection_to(*record);
          objection && record->state == JobState::queued)
        throw Refusal("conflict", "job {} cannot run here: {}", record->id, *objection);
      Job& job = jobs_.at(record->id);
      commit(job, *record, "a client asked for it");
      if (job.run) job.run->stop(record->stopping != Stopping::cancel);
      if (is_final(record->state)) jobs_.erase(record->id);
    }
    peers_.responder.accept(request.asker, record->stance());
  });
  schedule();
}

void Scheduler::schedule() {
  if (shutting_down_) {
    if (std::ranges::none_of(jobs_, [](const auto& entry) { return entry.second.run != nullptr; }))
      peers_.on_shut_down();
    return;
  }
  if (!folder_.lock_ranks()) return tick_in(lock_delay);
  std::vector<Claim> claims;
  for (const auto& [id, job] : jobs_) {
    if (!job.run && job.record.state != JobState::queued) continue;
    const Claim::Phase active =
        job.record.stopping == Stopping::no ? Claim::Phase::running : Claim::Phase::leaving;
    claims.push_back({id, job.record.priority, job.record.slots, job.run ? active : Claim::Phase::waiting});
  }
  const Moves moves = pack(host_.slots.count(), std::move(claims));
  try {
    for (const int64_t id : moves.start) start(jobs_.at(id));
  } catch (const std::exception& failure) {
    return retry_after(failure);
  }
  for (const int64_t id : moves.preempt)
    stop(jobs_.at(id), Stopping::preempt, "a more urgent job needs its slots");
}

void Scheduler::start(Job& job) {
  GivenSettings settings = store_.settings_of(job.record.id);
  JobRecord running = job.record;
  begin_run(running);
  commit(job, running, "");
  try {
    job.run = std::make_unique<JobRun>(running, std::move(settings), free_slots(running.slots), host_,
                                       peers_.self, peers_.actors);
  } catch (const std::system_error& failure) {
    announce(job, end_run(job.record, {RunOutcome::Kind::failed,
                                       fmt::format("cannot start a thread: {}", failure.what())}));
    throw;
  }
}

std::vector<int64_t> Scheduler::free_slots(int64_t count) const {
  std::set<int64_t> taken;
  for (const auto& [id, job] : jobs_) {
    if (job.run) taken.insert(job.run->slots().begin(), job.run->slots().end());
  }
  std::vector<int64_t> slots;
  for (int64_t slot = 0; std::ssize(slots) < count; ++slot) {
    TROUPE_ASSERT(slot < host_.slots.count());
    if (!taken.contains(slot)) slots.push_back(slot);
  }
  return slots;
}

void Scheduler::stop(Job& job, Stopping why, const std::string& reason) {
  job.record.stopping = why;
  job.run->stop(true);
  announce(job, reason);
}

void Scheduler::on(message::JobEvents events) {
  const auto found = jobs_.find(events.job_id);
  if (found == jobs_.end() || !found->second.run) return;
  Job& job = found->second;
  job.record.progress = job.run->take_events(job.unsaved_events);
  save(job, Sync::the_latest);
}

void Scheduler::on(const message::RecordResumeState& request) {
  Job& job = jobs_.at(request.job_id);
  job.record.resume_state = request.resume_state;
  job.record.progress = job.run->take_events(job.unsaved_events);
  save(job, Sync::nothing);
  request.done->set_value();
}

void Scheduler::on(const message::RunEnded& ended) {
  Job& job = jobs_.at(ended.job_id);
  job.record.progress = job.run->take_events(job.unsaved_events);
  job.run.reset();
  if (!ended.outcome.error.empty())
    job.unsaved_events.push_back(
        JobEvent::of("log", 0, {{"level", "error"}, {"text", abridged(ended.outcome.error)}}));
  announce(job, end_run(job.record, ended.outcome));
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

void Scheduler::on(message::Shutdown /*shutdown*/) {
  shutting_down_ = true;
  peers_.log.info("Shutting down once the running jobs have saved; a second signal ends the service at once");
  for (auto& [id, job] : jobs_) {
    if (job.run && job.record.stopping == Stopping::no)
      stop(job, Stopping::shutdown, "the service is shutting down");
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
                  job.stopping == Stopping::no ? name_of(job.state) : "stopping",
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
