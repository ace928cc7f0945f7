#include "actors/service/supervisor.hpp"

#include <fmt/format.h>
#include <spdlog/logger.h>

#include <algorithm>

#include "actors/service/hardware.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

using Cause = control::Failed::Cause;

// When a rank dies its peers report broken connections. Waiting this long lets the death be the cause named.
constexpr std::chrono::milliseconds grace{300};

constexpr size_t most_link_faults_named = 4;

}  // namespace

Supervisor::Supervisor(const JobRequest& request, JobObserver& observer, const SupervisorAddress& self,
                       std::function<void(JobResult)> on_success)
    : request_(request), observer_(observer), self_(self), on_success_(std::move(on_success)) {}

void Supervisor::on(message::Start /*start*/) {
  job_.emplace(request_, observer_);
  history_.emplace(job_->timetable(), job_->mesh().ranks());
  transports_ = transports_for(job_->settings(), job_->gpus());
  if (job_->gpus() > 0 && job_->mesh().ranks() > job_->gpus()) {
    observer_.log().warn(
        "{} ranks share GPUs, of which there are {}, so they exchange tensors {}; num_processes {} would be "
        "faster",
        job_->mesh().ranks(), job_->gpus(), description_of(transports_[0]), job_->gpus());
  }
  start_ranks();
}

void Supervisor::start_ranks() {
  progress_ = {};
  crew_.emplace(request_, *job_, attempt_, transports_[attempt_], self_);
  for (int64_t rank = 0; rank < job_->mesh().ranks(); ++rank)
    observer_.log().debug("rank {} is process {}", rank, crew_->process_of(rank));
}

void Supervisor::on(const message::RankSaid& said) {
  if (said.attempt != attempt_) return;
  TROUPE_ASSERT(said.rank >= 0 && said.rank < job_->mesh().ranks());
  const auto pass_on = [&](const auto& report) {
    if constexpr (requires(Crew crew) { crew.answer(0, report); }) {
      crew_->answer(said.rank, report);
    } else {
      hear(said.rank, report);
    }
  };
  std::visit(pass_on, control::decode_report(said.frame));
}

void Supervisor::on(const message::RankEnded& ended) {
  if (ended.attempt != attempt_) return;
  const pid_t id = crew_->process_of(ended.rank);
  if (!is_everyone(progress_.finished))
    throw RunError("{}, rank {} (process {}) {}", moment(), ended.rank, id, ended.how);
  if (!ended.cleanly)
    observer_.log().warn("rank {} (process {}) {} after the model was saved", ended.rank, id, ended.how);
  if (!is_everyone(++progress_.ended)) return;
  JobResult result = history_->result(job_->settings().output_dir);
  result.transport = transports_[attempt_];
  result.link_faults = link_faults_;
  on_success_(std::move(result));
}

void Supervisor::on(message::GraceOver /*over*/) {
  if (progress_.link_faults.empty()) std::rethrow_exception(progress_.first_failure);
  link_faults_.push_back(fmt::format("{}", fmt::join(progress_.link_faults, "; ")));
  if (++attempt_ == std::ssize(transports_)) {
    const bool has_safer = job_->gpus() > 0 && transports_.back() != control::Transport::host;
    throw RunError("the link test failed: {}{}", link_faults_.back(),
                   has_safer ? ". With gpu_transport auto, the job would try a safer way" : "");
  }
  observer_.log().warn("the link test failed: {}. Starting again, exchanging tensors {}", link_faults_.back(),
                       description_of(transports_[attempt_]));
  start_ranks();
}

void Supervisor::on(message::Stop /*stop*/) {
  if (!is_everyone(progress_.finished)) throw JobStopped();
}

void Supervisor::hear(int64_t rank, const control::Ready& memory) {
  history_->add(rank, memory);
  const auto mebibytes = [](int64_t bytes) { return ceil_div(bytes, 1 << 20); };
  observer_.log().log(rank == 0 ? spdlog::level::info : spdlog::level::debug,
                      "Memory: rank {} has {} MiB of weights, {} of gradients, {} of optimizer state, {} of "
                      "slots and {} of activations",
                      rank, mebibytes(memory.weights), mebibytes(memory.gradients),
                      mebibytes(memory.optimizer), mebibytes(memory.slots), mebibytes(memory.activations));
  ++progress_.ready;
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
  if (job_->trace() != nullptr) job_->trace()->add(rank, traced.spans);
}

void Supervisor::hear(int64_t /*rank*/, control::Finished /*finished*/) {
  if (!is_everyone(++progress_.finished)) return;
  history_->write(job_->staging() / "trainer_state.json", job_->settings().fp16);
  job_->publish();
  crew_->dismiss();
}

void Supervisor::hear(int64_t rank, const control::Failed& failed) {
  std::vector<std::string>& faults = progress_.link_faults;
  if (failed.cause == Cause::bad_link && faults.size() < most_link_faults_named &&
      std::count(faults.begin(), faults.end(), failed.message) == 0) {
    faults.push_back(failed.message);
  }
  if (progress_.first_failure) return;
  progress_.first_failure = error_for(rank, failed);
  self_.send(message::GraceOver{}, grace);
}

std::exception_ptr Supervisor::error_for(int64_t rank, const control::Failed& failed) const {
  if (failed.cause == Cause::divergence) return std::make_exception_ptr(RunError("{}", failed.message));
  if (failed.cause == Cause::bad_input && !is_everyone(progress_.ready))
    return std::make_exception_ptr(InputError("{}", failed.message));
  return std::make_exception_ptr(RunError("rank {} failed {}: {}", rank, moment(), failed.message));
}

std::string Supervisor::moment() const {
  if (!is_everyone(progress_.ready)) return "while the job was starting";
  if (history_->steps_done() == job_->timetable().steps()) return "after the last step";
  return fmt::format("in step {}", history_->steps_done() + 1);
}

}  // namespace troupe
