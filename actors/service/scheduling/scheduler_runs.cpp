// The scheduler's dealings with runs: it starts, resizes and stops them, and takes their reports.
#include <spdlog/logger.h>

#include <nlohmann/json.hpp>

#include "actors/service/scheduling/job_life.hpp"
#include "actors/service/scheduling/scheduler.hpp"

namespace troupe::service {
namespace {

constexpr std::chrono::milliseconds lock_delay{20};
constexpr std::chrono::milliseconds growth_delay{500};

}  // namespace

void Scheduler::take_over(Job& job) {
  job.holding = Holding(free_slots(job.record.slots_held));
  job.run = executor_.take_over(job.record, store_.settings_of(job.record.id), job.holding.slots());
}

void Scheduler::schedule() {
  const message::Holdup holdup = hand_out_slots();
  if (std::exchange(holdup_, holdup) == holdup) return;
  for (const QueryHandlerAddress* handler : peers_.query_handlers) handler->send(holdup);
}

Claim Scheduler::claim_of(const Job& job) const {
  const JobRecord& record = job.record;
  const Claim::Phase active = record.stopping == Stopping::no ? Claim::Phase::running : Claim::Phase::leaving;
  return {.job_id = record.id,
          .client = record.owner.value_or(""),
          .priority = record.owner ? std::min(record.priority, host_.quotas.priority) : record.priority,
          .own_priority = record.priority,
          .fewest = record.fewest_slots(),
          .most = record.slots,
          .quota = slot_quota_of(record.owner),
          .phase = job.run ? active : Claim::Phase::waiting,
          .slots = std::ssize(job.holding.slots()),
          .releasing = std::ssize(job.holding.releasing())};
}

message::Holdup Scheduler::hand_out_slots() {
  if (shutting_down_) {
    if (executor_.outlasts_service() ||
        std::ranges::none_of(jobs_, [](const auto& entry) { return entry.second.run != nullptr; }))
      peers_.on_shut_down();
    return {"the service is shutting down"};
  }
  if (needs_ranks_lock_ && !folder_.lock_ranks()) {
    tick_in(lock_delay);
    return {"the ranks of the earlier service are not gone yet"};
  }
  std::vector<Claim> claims;
  for (const auto& [id, job] : jobs_) {
    if (job.run || (job.record.state == JobState::queued && has_devices_for(job.record)))
      claims.push_back(claim_of(job));
  }
  const int64_t capacity = slots_.for_jobs();
  const Moves moves = pack(capacity, std::move(claims), turns_);
  turns_ = moves.turns;
  const bool is_for_a_job = !turns_.promised.empty();
  for (const int64_t id : moves.preempt)
    stop(jobs_.at(id), Stopping::preempt,
         is_for_a_job ? "a more urgent job needs its slots" : "the service has fewer slots now");
  for (const Share& share : moves.shrink) {
    Job& job = jobs_.at(share.job_id);
    resize(job, {job.holding.slots().begin(), job.holding.slots().begin() + share.slots});
  }
  try {
    for (const Share& share : moves.start) start(jobs_.at(share.job_id), share.slots);
  } catch (const std::exception& failure) {
    retry_after(failure);
    return {"the service cannot start jobs, as on a full disk; its log has the cause"};
  }
  for (const Share& share : moves.grow) grow(jobs_.at(share.job_id), share.slots);

  message::Holdup holdup{.promised = turns_.promised, .at_quota = moves.at_quota};
  if (moves.first_waiting == 0) return holdup;
  const JobRecord& next = jobs_.at(moves.first_waiting).record;
  holdup.reason =
      fmt::format("it needs {} slot{}, and running jobs{} hold {} of the service's {}", next.fewest_slots(),
                  next.fewest_slots() == 1 ? "" : "s", slots_.base() ? " and the base model" : "",
                  slots_.held_by_base() + capacity - moves.free, slots_.held_by_base() + capacity);
  holdup.job_id = next.id;
  holdup.owner = next.owner;
  return holdup;
}

void Scheduler::start(Job& job, int64_t count) {
  GivenSettings settings = store_.settings_of(job.record.id);
  JobRecord running = job.record;
  begin_run(running);
  running.slots_held = count;
  running.on_cluster = executor_.outlasts_service();
  if (running.on_cluster) {
    running.progress.pending = "it is being handed to the cluster";
  } else {
    settings.emplace("cpu_threads", GivenValue{std::to_string(slots_.threads_each()), service_origin});
  }
  const bool has_fewer = count < running.slots;
  commit(job, running,
         has_fewer ? fmt::format("it has {} of its {} slots", count, running.slots)
                   : running.progress.pending.value_or(""));
  std::vector<int64_t> slots = free_slots(count);
  try {
    job.run = executor_.start(running, std::move(settings), slots);
  } catch (const RunError& failure) {
    announce(job, end_run(job.record, {RunOutcome::Kind::interrupted, failure.what()}));
    throw;
  } catch (const std::exception& failure) {
    announce(job, end_run(job.record, {RunOutcome::Kind::failed,
                                       fmt::format("cannot start the job: {}", failure.what())}));
    throw;
  }
  job.holding = Holding(std::move(slots));
}

// Jobs stay where they are when the service shrinks. The lowest free slots then still lie within its count,
// since pack() leaves room for them.
std::vector<int64_t> Scheduler::free_slots(int64_t count) const {
  std::set<int64_t> taken;
  for (const auto& [id, job] : jobs_) {
    taken.insert(job.holding.slots().begin(), job.holding.slots().end());
    taken.insert(job.holding.releasing().begin(), job.holding.releasing().end());
  }
  std::vector<int64_t> slots;
  for (int64_t slot = slots_.held_by_base(); std::ssize(slots) < count; ++slot) {
    TROUPE_ASSERT(slot < slots_.count() || executor_.outlasts_service());
    if (!taken.contains(slot) && slots_.is_usable(slot)) slots.push_back(slot);
  }
  return slots;
}

void Scheduler::grow(Job& job, int64_t count) {
  if (!job.holding.may_grow(Holding::Clock::now())) return tick_in(growth_delay);
  std::vector<int64_t> slots = job.holding.slots();
  for (const int64_t slot : free_slots(count - std::ssize(slots))) slots.push_back(slot);
  resize(job, std::move(slots));
}

void Scheduler::resize(Job& job, std::vector<int64_t> slots) {
  const std::string news =
      fmt::format("Its slots go from {} to {}", job.holding.slots().size(), slots.size());
  const int64_t number = job.holding.resize(std::move(slots), Holding::Clock::now());
  job.run->resize(number, job.holding.slots());
  job.record.slots_held = job.holding.count();
  log_state(job.record, news);
  job.unsaved_events.push_back(JobEvent::of("log", 0, {{"level", "info"}, {"text", news}}));
  save(job, JobStore::Sync::nothing);
}

void Scheduler::stop(Job& job, Stopping why, const std::string& reason) {
  job.record.stopping = why;
  job.run->stop(true);
  announce(job, reason);
}

int64_t Scheduler::slots_used() const {
  int64_t used = slots_.held_by_base();
  for (const auto& [id, job] : jobs_)
    used += job.record.shown_state() == JobState::running ? job.holding.count() : 0;
  return used;
}

void Scheduler::publish_capacity() const {
  for (const QueryHandlerAddress* handler : peers_.query_handlers)
    handler->send(message::Capacity{slots_, host_.quotas.slots});
}

void Scheduler::on(const message::ResizeService& request) {
  peers_.responder.attempt(request.asker, [&] {
    if (request.asker.caller.key_name)
      throw Refusal("forbidden", "resize is for the operator; send it to the service's local socket");
    slots_.resize(request.slots);
    peers_.log.info("Slots: now {}", slots_.count());
    for (auto& [id, job] : jobs_) job.holding.forget_resizes();
    publish_capacity();
    peers_.responder.accept(request.asker, {{"slots", slots_.count()}, {"slots_used", slots_used()}});
  });
  schedule();
}

Scheduler::Job* Scheduler::running_job(int64_t id) {
  const auto found = jobs_.find(id);
  return found != jobs_.end() && found->second.run ? &found->second : nullptr;
}

void Scheduler::on(const message::RunResized& resized) {
  Job* job = running_job(resized.job_id);
  if (job == nullptr) return;
  job->holding.confirm(resized.number);
  job->record.slots_held = job->holding.count();
  take_report(*job, JobStore::Sync::the_latest);
  schedule();
}

// With more slots than GPUs, other jobs may be on this one too.
void Scheduler::on(const message::GpuLeftOut& fault) {
  const int64_t gpu = std::ranges::find(host_.gpu_ids, fault.gpu) - host_.gpu_ids.begin();
  if (gpu == std::ssize(host_.gpu_ids) || slots_.left_out().contains(gpu)) return;
  slots_.leave_out(gpu, {fault.gpu, abridged(fault.reason)});
  peers_.log.warn("Job {} left out GPU {} ({}): {}. No job gets it until the next resize", fault.job_id, gpu,
                  fault.gpu, json_text(abridged(fault.reason)));
  publish_capacity();
  for (auto& [id, job] : jobs_) {
    if (!job.run || job.record.stopping != Stopping::no) continue;
    std::vector<int64_t> usable = job.holding.slots();
    if (std::erase_if(usable, [&](int64_t slot) { return !slots_.is_usable(slot); }) == 0) continue;
    if (std::ssize(usable) >= job.record.fewest_slots()) {
      resize(job, std::move(usable));
    } else {
      stop(job, Stopping::preempt, fmt::format("GPU {} was left out", fault.gpu));
    }
  }
  schedule();
}

void Scheduler::take_report(Job& job, JobStore::Sync may_lose) {
  const JobState before = job.record.shown_state();
  job.record.progress = job.run->take_events(job.unsaved_events);
  if (job.record.shown_state() != before) return announce(job, job.record.progress.pending.value_or(""));
  save(job, may_lose);
}

void Scheduler::on(message::JobEvents events) {
  if (Job* job = running_job(events.job_id)) take_report(*job, JobStore::Sync::the_latest);
}

void Scheduler::on(const message::RecordResumeState& request) {
  Job& job = jobs_.at(request.job_id);
  job.record.resume_state = request.resume_state;
  take_report(job, JobStore::Sync::nothing);
  request.done->set_value();
}

void Scheduler::on(const message::RunEnded& ended) {
  Job& job = jobs_.at(ended.job_id);
  job.record.progress = job.run->take_events(job.unsaved_events);
  job.run.reset();
  const Holding holding = std::exchange(job.holding, {});
  RunOutcome outcome = ended.outcome;
  // A job that is refused for its faulty GPU can run on another.
  if (outcome.kind == RunOutcome::Kind::refused &&
      !std::ranges::all_of(holding.slots(), [&](int64_t slot) { return slots_.is_usable(slot); }))
    outcome.kind = RunOutcome::Kind::interrupted;
  const bool is_interruption = outcome.kind == RunOutcome::Kind::interrupted;
  if (!outcome.error.empty() && !is_interruption)
    job.unsaved_events.push_back(
        JobEvent::of("log", 0, {{"level", "error"}, {"text", abridged(outcome.error)}}));
  // An executor that cannot resize a run in place ends it instead.
  if (holding.is_resizing() && is_interruption && job.record.stopping == Stopping::no)
    job.record.stopping = Stopping::preempt;
  announce(job, end_run(job.record, outcome));
  schedule();
}

void Scheduler::on(message::Shutdown /*shutdown*/) {
  shutting_down_ = true;
  const bool leaves_runs = executor_.outlasts_service();
  peers_.log.info(
      leaves_runs
          ? "Shutting down. Jobs on the cluster go on, and the next service follows them"
          : "Shutting down once the running jobs have saved; a second signal ends the service at once");
  for (auto& [id, job] : jobs_) {
    if (!job.run) continue;
    if (leaves_runs) {
      take_report(job, JobStore::Sync::nothing);
    } else if (job.record.stopping == Stopping::no || job.record.stopping == Stopping::stop) {
      stop(job, Stopping::shutdown, "the service is shutting down");
    }
  }
  schedule();
}

}  // namespace troupe::service
