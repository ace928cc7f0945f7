#include "actors/service/supervisor.hpp"

#include <fmt/format.h>
#include <spdlog/logger.h>

#include <algorithm>

#include "actors/service/farewell.hpp"
#include "actors/service/hardware.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

using Cause = control::Failed::Cause;

// When a rank dies its peers report broken connections. Waiting this long lets the death be the cause named.
constexpr std::chrono::milliseconds grace{300};

constexpr size_t most_link_faults_named = 4;

constexpr std::chrono::seconds wait_before_refusing{5};

}  // namespace

Supervisor::Supervisor(const JobRequest& request, JobObserver& observer, const SupervisorAddress& self,
                       std::function<void(JobResult)> on_success)
    : request_(request), observer_(observer), self_(self), on_success_(std::move(on_success)) {}

void Supervisor::on(message::Start /*start*/) {
  const Settings& settings = setup_.emplace(request_, observer_.log()).settings;
  output_.emplace(settings.output_dir, settings.overwrite_output_dir);
  if (request_.launch.machines == 1) {
    prepare();
    return launch();
  }
  deputies_.emplace(*setup_, request_.environment, MachineListener(self_));
  observer_.log().info("Machine 0 of {} is waiting for the others", request_.launch.machines);
  self_.send(message::RendezvousOver{}, std::chrono::seconds(settings.ddp_timeout));
}

void Supervisor::prepare() {
  job_.emplace(*setup_, request_, output_->staging(), observer_);
  job_->lay_out_export();
  if (!setup_->settings.trace.empty()) trace_.emplace(setup_->settings.trace);
  job_->describe(observer_.log());
  history_.emplace(job_->timetable(), setup_->mesh.ranks());
}

void Supervisor::launch() {
  std::vector<std::vector<std::string>> gpus;
  if (deputies_) gpus = deputies_->gpu_ids();
  gpus.insert(gpus.begin(), setup_->gpu_ids());
  start_ = deal_gpus(gpus, setup_->ranks_per_machine());
  if (deputies_) start_.main_address = deputies_->main_address();
  transports_ = transports_for(setup_->settings, start_);
  if (start_.gpus_shared) {
    observer_.log().warn(
        "{} ranks share GPUs, of which this host has {}, so they exchange tensors {}; one rank for each GPU "
        "would be faster",
        setup_->mesh.ranks(), setup_->gpus.size(), description_of(transports_[0]));
  }
  start_ranks();
}

void Supervisor::start_ranks() {
  const KeyStore keys(
      [this](int64_t rank, const std::string& value) { tell(rank, control::KeyValue{value}); });
  progress_.emplace(Progress{keys, {setup_->mesh.ranks(), setup_->settings.ddp_timeout}});
  start_.transport = transports_[start_.attempt];
  if (deputies_) deputies_->tell_all(start_);
  crew_.emplace(request_, *job_, start_, CrewListener(self_), observer_.log());
}

void Supervisor::tell(int64_t rank, const control::Order& order) {
  if (setup_->own_ranks().contains(rank)) return crew_->tell(rank, control::encode(order));
  deputies_->tell(rank / setup_->ranks_per_machine(), machines::ToRank{rank, control::encode(order)});
}

void Supervisor::on(const message::RankSaid& said) {
  if (said.attempt != start_.attempt) return;
  TROUPE_ASSERT(said.rank >= 0 && said.rank < setup_->mesh.ranks());
  std::visit([&](const auto& report) { hear(said.rank, report); }, control::decode_report(said.frame));
}

void Supervisor::on(const message::RankEnded& ended) {
  if (ended.attempt == start_.attempt)
    hear_from(0, machines::RankGone{ended.attempt, ended.rank, ended.cleanly, crew_->account_of(ended)});
}

void Supervisor::on(const message::MachineSaid& said) {
  std::visit([&](const auto& report) { hear_from(said.machine, report); },
             machines::decode_report(said.frame));
}

void Supervisor::on(message::MachineSilent silent) {
  throw RunError("{}, machine {} fell silent for {} s; it or its network is down", moment(), silent.machine,
                 Metronome::seconds_in(MachineLink::most_silent_beats));
}

void Supervisor::on(message::RendezvousOver /*over*/) {
  if (refusal_) throw InputError("{}", *refusal_);
  if (job_) return;
  throw InputError(
      "machine {} did not join within ddp_timeout, {} s; check that all machines run, share output_dir, and "
      "can reach this one",
      fmt::join(deputies_->missing(), ", "), setup_->settings.ddp_timeout);
}

void Supervisor::conclude(const std::exception_ptr& error) {
  if (deputies_) deputies_->tell_all(farewell_for(error));
}

void Supervisor::hear_from(int64_t machine, const machines::Join& join) {
  if (const std::optional<std::string> refusal = deputies_->admit(machine, join); refusal && !refusal_) {
    refusal_ = refusal;
    self_.send(message::RendezvousOver{}, wait_before_refusing);
  }
  if (!deputies_->missing().empty()) return;
  if (refusal_) throw InputError("{}", *refusal_);
  deputies_->tell_all(machines::Prepare{});
  prepare();
  prepared_facts_ = job_->facts();
}

void Supervisor::hear_from(int64_t machine, const machines::Prepared& prepared) {
  if (const std::optional<std::string> refusal = find_difference(prepared_facts_, machine, prepared.facts))
    throw InputError("{}", *refusal);
  if (++machines_prepared_ == request_.launch.machines) launch();
}

void Supervisor::hear_from(int64_t /*machine*/, const machines::FromRank& said) {
  on(message::RankSaid{said.attempt, said.rank, said.frame});
}

void Supervisor::hear_from(int64_t /*machine*/, const machines::RankGone& gone) {
  if (gone.attempt != start_.attempt) return;
  if (!is_everyone(progress_->finished)) throw RunError("{}, rank {} {}", moment(), gone.rank, gone.how);
  if (!gone.cleanly) observer_.log().warn("rank {} {} after the model was saved", gone.rank, gone.how);
  if (!is_everyone(++progress_->ended)) return;
  JobResult result = history_->result(setup_->settings.output_dir);
  result.transport = start_.transport;
  result.link_faults = link_faults_;
  on_success_(std::move(result));
}

void Supervisor::hear_from(int64_t machine, const machines::End& end) { throw_failure_of(machine, end); }

void Supervisor::on(message::GraceOver /*over*/) {
  if (progress_->link_faults.empty()) std::rethrow_exception(progress_->first_failure);
  link_faults_.push_back(fmt::format("{}", fmt::join(progress_->link_faults, "; ")));
  if (++start_.attempt == std::ssize(transports_)) {
    const bool has_safer = !start_.gpus.empty() && transports_.back() != control::Transport::host;
    throw RunError("the link test failed: {}{}", link_faults_.back(),
                   has_safer ? ". With gpu_transport auto, the job would try a safer way" : "");
  }
  observer_.log().warn("the link test failed: {}. Starting again, exchanging tensors {}", link_faults_.back(),
                       description_of(transports_[start_.attempt]));
  start_ranks();
}

void Supervisor::on(message::Stop /*stop*/) {
  if (!progress_ || !is_everyone(progress_->finished)) throw JobStopped();
}

void Supervisor::hear(int64_t rank, control::Hello /*hello*/) { crew_->greet(rank); }

void Supervisor::hear(int64_t /*rank*/, const control::PutKey& put) {
  progress_->keys.put(put.key, put.value);
}

void Supervisor::hear(int64_t rank, const control::GetKey& get) { progress_->keys.get(rank, get.key); }

void Supervisor::hear(int64_t rank, const control::Pulse& pulse) {
  const std::optional<std::string> stall = progress_->watchdog.hear(rank, pulse);
  if (stall && !progress_->first_failure) throw RunError("the job stalled {}: {}", moment(), *stall);
}

void Supervisor::hear(int64_t rank, const control::Ready& memory) {
  history_->add(rank, memory);
  const auto mebibytes = [](int64_t bytes) { return ceil_div(bytes, 1 << 20); };
  observer_.log().log(
      rank == 0 ? spdlog::level::info : spdlog::level::debug,
      "Memory: rank {} has {} MiB of weights, {} of gradients, {} of optimizer state, {} of "
      "slots and {} of activations{}",
      rank, mebibytes(memory.weights), mebibytes(memory.gradients), mebibytes(memory.optimizer),
      mebibytes(memory.slots), mebibytes(memory.activations),
      memory.offloaded > 0 ? fmt::format(", and {} offloaded", mebibytes(memory.offloaded)) : "");
  ++progress_->ready;
  // Rank 0 reports the rounds, and may do so before another rank's readiness arrives.
  if (rank == 0) observer_.on_start(job_->timetable());
}

void Supervisor::hear(int64_t /*rank*/, const control::StepDone& step) {
  if (step.skipped)
    observer_.log().info("step {} overflowed in fp16 and was skipped; the loss scale is now {}", step.step,
                         step.loss_scale);
  observer_.on_step(step);
  if (const std::optional<LoggedStep> entry = history_->add(step)) observer_.on_logged(*entry);
}

void Supervisor::hear(int64_t /*rank*/, const control::EvaluationDone& evaluation) {
  history_->add(evaluation);
  observer_.on_evaluation(evaluation);
}

void Supervisor::hear(int64_t /*rank*/, const control::Note& note) {
  if (notes_.insert(note.text).second) observer_.log().info("Note:   {}", note.text);
}

void Supervisor::hear(int64_t rank, const control::Traced& traced) {
  if (trace_) trace_->add(rank, traced.spans);
}

void Supervisor::hear(int64_t /*rank*/, control::Finished /*finished*/) {
  if (!is_everyone(++progress_->finished)) return;
  history_->write(output_->staging() / "trainer_state.json", setup_->settings.fp16);
  job_->check_export();
  output_->publish();
  for (int64_t rank = 0; rank < setup_->mesh.ranks(); ++rank) tell(rank, control::Dismiss{});
}

void Supervisor::hear(int64_t rank, const control::Failed& failed) {
  std::vector<std::string>& faults = progress_->link_faults;
  if (failed.cause == Cause::bad_link && faults.size() < most_link_faults_named &&
      std::count(faults.begin(), faults.end(), failed.message) == 0) {
    faults.push_back(failed.message);
  }
  if (progress_->first_failure) return;
  progress_->first_failure = error_for(rank, failed);
  self_.send(message::GraceOver{}, grace);
}

std::exception_ptr Supervisor::error_for(int64_t rank, const control::Failed& failed) const {
  if (failed.cause == Cause::divergence) return std::make_exception_ptr(RunError("{}", failed.message));
  if (failed.cause == Cause::bad_input && !is_everyone(progress_->ready))
    return std::make_exception_ptr(InputError("{}", failed.message));
  return std::make_exception_ptr(RunError("rank {} failed {}: {}", rank, moment(), failed.message));
}

std::string Supervisor::moment() const {
  if (!progress_ || !is_everyone(progress_->ready)) return "while the job was starting";
  if (history_->steps_done() == job_->timetable().steps()) return "after the last step";
  return fmt::format("in step {}", history_->steps_done() + 1);
}

}  // namespace troupe
