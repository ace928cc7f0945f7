#include "actors/supervisor/supervisor.hpp"

#include <fmt/format.h>
#include <spdlog/logger.h>

#include <algorithm>

#include "actors/supervisor/job_outcome.hpp"
#include "core/error.hpp"
#include "job/output/hub_upload.hpp"
#include "job/output/resumption.hpp"
#include "job/row_feed.hpp"
#include "job/setup/hardware.hpp"
#include "model/families/classifier.hpp"

namespace troupe {
namespace {

constexpr std::chrono::seconds wait_before_refusing{10};

}  // namespace

Supervisor::Supervisor(const JobRequest& request, JobObserver& observer, const SupervisorAddress& self,
                       std::function<void(JobResult)> on_success)
    : request_(request), observer_(observer), self_(self), on_success_(std::move(on_success)) {}

void Supervisor::on(message::Start /*start*/) {
  const Settings& settings = setup_.emplace(request_, observer_.log()).settings;
  check_upload(settings, request_);
  claim_output();
  if (request_.launch.machines == 1) {
    prepare();
    return launch();
  }
  remote_nodes_.emplace(*setup_, request_.environment, MachineListener(self_));
  observer_.log().info("Machine 0 of {} is waiting for the others", request_.launch.machines);
  self_.send(message::RendezvousOver{}, std::chrono::seconds(settings.ddp_timeout));
}

void Supervisor::claim_output() {
  const Settings& settings = setup_->settings;
  try {
    output_.emplace(settings.output_dir,
                    settings.overwrite_output_dir || CheckpointStore::continues_in_place(settings));
    if (output_->finished_earlier_move())
      observer_.log().warn("finished moving an interrupted job's model into {}", settings.output_dir);
  } catch (const InputError& error) {
    if (request_.launch.machines == 1) throw;
    // Only through the folder can the other machines hear of this. Nothing will be published.
    output_.emplace(settings.output_dir, true);
    refuse_at_rendezvous(error.what());
  }
}

void Supervisor::refuse_at_rendezvous(std::string reason) {
  if (refusal_) return;
  refusal_ = std::move(reason);
  self_.send(message::RendezvousOver{}, wait_before_refusing);
}

void Supervisor::prepare() {
  const Settings& settings = setup_->settings;
  checkpoints_.emplace(settings, request_, *output_, observer_);
  job_.emplace(*setup_, request_, output_->path(), observer_, [&](const Manifest& run) {
    source_ = checkpoints_->take_source(run);
    return source_ ? &source_->manifest : nullptr;
  });
  if (std::error_code absent;
      output_->finished_earlier_move() && !source_ &&
      std::filesystem::equivalent(settings.model_name_or_path, output_->path(), absent)) {
    throw InputError(
        "{} now holds the model that an interrupted job had finished; to train that further, run this again",
        settings.output_dir);
  }
  if (!settings.trace.empty()) trace_.emplace(settings.trace);
  objective_.emplace(*job_, request_, output_->path(), observer_,
                     [this] { self_.send(message::RewardsReady{}); });
  if (!trains()) return job_->describe(observer_.log());
  if (settings.tracks_best()) best_.emplace(*job_, output_->path(), checkpoints_->lineage(), observer_);
  final_model_.emplace(*job_, output_->staging(), observer_.log());
  checkpoints_->check_space(job_->schedule(),
                            job_->checkpoint_bytes(settings.save_only_model) +
                                History::expected_bytes_in_checkpoint(job_->schedule()),
                            best_.has_value());
  job_->describe(observer_.log());
  trackers_.emplace(settings, request_.environment, checkpoints_->lineage(), observer_.log());
  if (job_->workload().origin.step == job_->schedule().steps())
    observer_.log().warn("the checkpoint is at the job's last step, so nothing is left to train");
}

void Supervisor::launch() {
  if (remote_nodes_) gpu_ids_ = remote_nodes_->gpu_ids();
  gpu_ids_.insert(gpu_ids_.begin(), setup_->gpu_ids());
  start_ = assign_gpus(gpu_ids_, setup_->ranks_per_machine());
  if (remote_nodes_) start_.main_address = remote_nodes_->main_address();
  retries_.emplace(setup_->settings, start_, setup_->capability());
  if (start_.gpus_shared) {
    observer_.log().warn(
        "{} ranks share GPUs, of which this host has {}, so they exchange tensors {}; one rank for each GPU "
        "would be faster",
        setup_->mesh.ranks(), setup_->gpus.size(), description_of(retries_->transport()));
  }
  start_.workload = job_->workload();
  start_.speed_settings = job_->speed_settings(std::min(spare_memory_, job_->spare_memory()));
  if (request_.feed != nullptr)
    request_.feed->open(job_->open_spool(request_, observer_), job_->schedule().global_batch(),
                        [this] { self_.send(message::RowsFed{}); });
  checkpoints_->set_foreign_aside();
  observer_.on_claimed(checkpoints_->lineage());
  start_ranks(std::exchange(source_, std::nullopt));
  ask_for_rows();
  // Beats must not pile up behind a slow handler, whose time would then count as the ranks' silence.
  metronome_.emplace([this] {
    if (!beat_waiting_.exchange(true)) self_.send(message::Beat{});
  });
}

void Supervisor::start_ranks(const std::optional<Checkpoint>& checkpoint) {
  const Settings& settings = setup_->settings;
  attempt_.emplace(Attempt{
      KeyStore([this](int64_t rank, const std::string& value) { tell(rank, control::KeyValue{value}); }),
      Watchdog(settings, !start_.gpus.empty()),
      History(job_->schedule(), setup_->mesh.ranks(), settings.fp16),
      PendingSaves(*job_, OutputFolder::saving_in(output_->path()), *checkpoints_, observer_.log(),
                   [this](std::string reason) { note(Kind::error, std::move(reason)); }),
      Predictions(*job_, observer_.log())});
  start_.resumption = job_->fresh_start();
  checkpoints_->set_folder_with_log({});
  if (checkpoint) take_up(*checkpoint);
  if (start_.resumption.step < job_->workload().origin.step)
    throw RunError("the checkpoint that the job resumed from is no longer sound");
  best_ ? best_->take_up(attempt_->history, checkpoint) : attempt_->history.set_best(std::nullopt);
  start_.resumption.is_last_step = (best_ && best_->is_out_of_patience(attempt_->history)) ||
                                   (finish_step_ && start_.resumption.step >= *finish_step_);
  objective_->begin_attempt(start_.resumption);
  if (trackers_) trackers_->take_up(attempt_->history);
  start_.transport = retries_->transport();
  start_.kernel_faults = retries_->kernel_faults();
  job_->begin_attempt(start_);
  if (remote_nodes_) remote_nodes_->tell_all(start_);
  local_ranks_.emplace(
      request_, *setup_, start_, [this](int64_t rank) { return job_->assignment(rank, start_); },
      LocalRanksListener(self_), observer_.log());
  fill_board();
}

void Supervisor::take_up(const Checkpoint& checkpoint) {
  History& history = attempt_->history;
  const std::filesystem::path folder = output_->path() / checkpoint.path;
  if (history.take_up(checkpoint.manifest.history, folder)) {
    checkpoints_->set_folder_with_log(folder);
  } else {
    observer_.log().warn("a log file in {} is damaged, so the run's log lacks those entries",
                         folder.string());
  }
  if (evaluations_are_stale(checkpoint.manifest, job_->description(), job_->inputs()))
    history.forget_evaluations();
  start_.resumption = {checkpoint.path, checkpoint.manifest.cursor.step, history.ends_with_evaluation(),
                       updates_from(checkpoint.manifest, setup_->settings)};
  observer_.log().info("Resuming from {}, after step {}", checkpoint.path.string(), start_.resumption.step);
  observer_.on_resuming(history.entries(), start_.resumption.step);
}

void Supervisor::fill_board() {
  for (int64_t rank = 0; rank < setup_->mesh.ranks(); ++rank) {
    RankStatus status{.rank = rank};
    if (setup_->own_ranks().contains(rank)) status.pid = local_ranks_->process_of(rank);
    if (!start_.gpus.empty())
      status.device = gpu_ids_.at(rank / setup_->ranks_per_machine()).at(start_.gpus.at(rank));
    attempt_->board.add(std::move(status));
  }
  observer_.on_ranks(attempt_->board.statuses());
}

void Supervisor::tell_all(const control::Order& order) {
  for (int64_t rank = 0; rank < setup_->mesh.ranks(); ++rank) tell(rank, order);
}

void Supervisor::tell(int64_t rank, const control::Order& order) {
  if (setup_->own_ranks().contains(rank)) return local_ranks_->tell(rank, control::encode(order));
  remote_nodes_->tell(rank / setup_->ranks_per_machine(), machines::ToRank{rank, control::encode(order)});
}

void Supervisor::on(const message::RankSaid& said) {
  if (said.attempt != start_.attempt) return;
  TROUPE_ASSERT(said.rank >= 0 && said.rank < setup_->mesh.ranks());
  const control::Report report = control::decode_report(said.frame);
  attempt_->board.hear(said.rank, report);
  std::visit([&](const auto& content) { hear(said.rank, content); }, report);
}

void Supervisor::on(const message::RankEnded& ended) {
  if (ended.attempt == start_.attempt)
    hear_from(0,
              machines::RankGone{ended.attempt, ended.rank, ended.cleanly, local_ranks_->account_of(ended)});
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
      "machine {} did not join within ddp_timeout, {} s; check that all machines run, share output_dir and "
      "the token, and can reach this one",
      fmt::join(remote_nodes_->missing(), ", "), setup_->settings.ddp_timeout);
}

void Supervisor::conclude(const std::exception_ptr& error) {
  if (request_.feed != nullptr) request_.feed->close(!error);
  if (remote_nodes_) remote_nodes_->tell_all(outcome_of(error));
  if (trackers_) trackers_->conclude(error);
  if (!error || !attempt_ || !checkpoints_->newest_step()) return;
  if (!observer_.has_console())
    return observer_.log().info("The run is saved up to step {}", *checkpoints_->newest_step());
  observer_.log().error(
      "The run is saved up to step {}. To go on, run the same command with --resume_from_checkpoint latest",
      *checkpoints_->newest_step());
}

void Supervisor::hear_from(int64_t machine, const machines::Join& join) {
  if (const std::optional<std::string> refusal = remote_nodes_->admit(machine, join))
    refuse_at_rendezvous(*refusal);
  if (!remote_nodes_->missing().empty()) return;
  if (refusal_) throw InputError("{}", *refusal_);
  remote_nodes_->tell_all(machines::Prepare{});
  prepare();
  remote_nodes_->expect(job_->facts());
}

void Supervisor::hear_from(int64_t machine, const machines::Prepared& prepared) {
  spare_memory_ = std::min(spare_memory_, prepared.spare_memory);
  if (remote_nodes_->note_prepared(machine, prepared)) launch();
}

void Supervisor::hear_from(int64_t /*machine*/, const machines::FromRank& said) {
  on(message::RankSaid{said.attempt, said.rank, said.frame});
}

void Supervisor::hear_from(int64_t /*machine*/, const machines::RankGone& gone) {
  if (gone.attempt != start_.attempt) return;
  if (!is_everyone(attempt_->finished)) {
    attempt_->board.note_failure(gone.rank);
    return note_of_rank(gone.rank, Kind::death, fmt::format("{}, rank {} {}", moment(), gone.rank, gone.how));
  }
  if (!gone.cleanly) observer_.log().warn("rank {} {} after the model was saved", gone.rank, gone.how);
  if (is_everyone(++attempt_->ended)) succeed();
}

void Supervisor::hear_from(int64_t machine, const machines::End& end) {
  if (job_ || end.cause != machines::End::Cause::bad_input) throw_failure_of(machine, end);
  refuse_at_rendezvous(fmt::format("on machine {}: {}", machine, end.error));
  remote_nodes_->note_gone(machine);
  if (remote_nodes_->missing().empty()) on(message::RendezvousOver{});
}

void Supervisor::hear_from(int64_t /*machine*/, machines::StopRequested /*request*/) { on(message::Stop{}); }

void Supervisor::on(message::Beat /*beat*/) {
  beat_waiting_ = false;
  attempt_->board.beat();
  observer_.on_ranks(attempt_->board.statuses());
  const std::optional<std::string> complaint = attempt_->watchdog.beat();
  if (!complaint) return;
  // With the model in place, a rank that does not leave is only in the way.
  if (is_everyone(attempt_->finished)) return succeed();
  note(Kind::stall, fmt::format("{}, {}", moment(), *complaint));
}

void Supervisor::note(Kind kind, std::string text, Trial trial) {
  if (attempt_->post_mortem.add({kind, std::move(text), std::move(trial)}))
    self_.send(message::GraceOver{start_.attempt}, PostMortem::grace);
}

void Supervisor::note_of_rank(int64_t rank, Kind kind, std::string text) {
  const std::optional<Trial>& trial = attempt_->trials[rank];
  note(trial ? Kind::fatal_trial : kind, std::move(text), trial.value_or(Trial{}));
}

void Supervisor::on(message::GraceOver over) {
  if (over.attempt != start_.attempt || is_everyone(attempt_->finished)) return;
  const auto [kind, text, trial] = *attempt_->post_mortem.cause();
  if (kind == Kind::bad_input) throw InputError("{}", text);
  if (kind == Kind::divergence) throw RunError("{}", text);
  if (kind == Kind::bad_link) {
    observer_.log().warn(retries_->give_up_transport(attempt_->post_mortem.bad_links()));
  } else if (kind == Kind::fatal_trial) {
    retries_->give_up_kernel(trial);
    observer_.log().warn("the self-check of {} ended the attempt: {}. Starting again without that kernel",
                         trial.engine, text);
  } else {
    if (kind == Kind::hung_kernel) retries_->note_hung_kernel();
    const std::string failure = kind == Kind::error ? text
                                                    : fmt::format("{}. Each rank's recent calls:{}", text,
                                                                  attempt_->watchdog.account());
    if (stopping_) throw RunError("{}", reward_failure_.value_or(failure));
    observer_.log().warn(retries_->count_restart(failure));
  }
  local_ranks_.reset();
  ++start_.attempt;
  start_ranks(checkpoints_->newest_sound());
}

void Supervisor::ask_for_rows() {
  if (request_.feed == nullptr) return;
  const int64_t steps_done = attempt_->history.steps_done() - job_->workload().origin.step;
  const Range wanted = request_.feed->make_room(steps_done);
  if (!wanted.empty()) observer_.on_rows_wanted(wanted);
}

void Supervisor::on(message::RowsFed /*fed*/) {
  if (request_.feed == nullptr || !is_everyone(attempt_->ready) || stopping_) return;
  tell_all(control::Fed{request_.feed->rows()});
  stop_if_starved();
}

// After a failure the ranks save what they have learned, unless they have finished without those rewards.
void Supervisor::on(message::RewardsReady /*ready*/) {
  if (!attempt_ || !is_everyone(attempt_->ready) || attempt_->finished > 0 || reward_failure_) return;
  try {
    for (const control::Scored& scored : objective_->take_scores()) tell_all(scored);
  } catch (const RunError& error) {
    if (!trains()) throw;
    reward_failure_ = error.what();
    // A pause that is under way will do.
    const bool is_pausing = std::exchange(attempt_->finishing, false) && !is_everyone(attempt_->paused);
    if (std::exchange(stopping_, true) || is_pausing) return;
    attempt_->paused = 0;
    tell_all(control::Pause{});
  }
}

void Supervisor::stop_if_starved() {
  if (request_.feed == nullptr || stopping_ || !request_.feed->has_ended()) return;
  const int64_t step = attempt_->history.steps_done() + 1;
  if (step > job_->schedule().steps() ||
      request_.feed->rows() >= job_->schedule().training_batch(step).rows.end)
    return;
  stopping_ = starved_ = true;
  tell_all(control::Pause{});
}

void Supervisor::on(message::Stop /*stop*/) {
  if (attempt_ && is_everyone(attempt_->finished)) return;
  if (!attempt_ || request_.cancel.stop_requested()) throw JobStopped();
  if (stopping_ || attempt_->finishing) return;
  if (const std::optional<PostMortem::Finding>& cause = attempt_->post_mortem.cause()) {
    observer_.log().warn("stopping without a save, since {}", cause->text);
    throw JobStopped();
  }
  if (!request_.saves_when_stopped || !trains() || !is_everyone(attempt_->ready)) throw JobStopped();
  stopping_ = true;
  observer_.log().warn("stopping once the steps in progress are done and saved{}",
                       observer_.has_console() ? "; a second signal ends the job at once" : "");
  tell_all(control::Pause{});
}

void Supervisor::on(message::Finish finish) {
  if (finish_step_) return;
  finish_step_ = std::max({finish.step, attempt_ ? attempt_->history.steps_done() : 0, int64_t{1}});
  observer_.log().info("Ending the job early, once step {} and any others in progress are done",
                       *finish_step_);
  finish_if_due();
}

void Supervisor::finish_if_due() {
  if (!finish_step_ || stopping_ || !attempt_ || !is_everyone(attempt_->ready) || attempt_->finished > 0 ||
      attempt_->history.steps_done() < *finish_step_)
    return;
  if (!std::exchange(attempt_->finishing, true)) tell_all(control::Pause{});
}

void Supervisor::publish() {
  if (best_) best_->load_into(output_->staging(), attempt_->history);
  attempt_->history.close();
  final_model_->complete(attempt_->history, result());
  if (trackers_) trackers_->follow(attempt_->history);
  job_->check_export();
  if (request_.cancel.stop_requested()) throw JobStopped();
  observer_.on_publishing(result(), output_->staging());
  if (request_.feed != nullptr && request_.feed->rows() > job_->workload().train_rows) {
    observer_.log().warn("{} fed rows lie beyond max_steps; they stay in {} for a job that resumes",
                         request_.feed->rows() - job_->workload().train_rows, RowSpool::file_name);
  }
  output_->publish();
  // A kill may have come between the last save and its removal of an older checkpoint.
  const std::optional<BestCheckpoint>& best = attempt_->history.best();
  checkpoints_->trim(attempt_->history.steps_done(), best ? std::optional(best->step) : std::nullopt);
}

void Supervisor::succeed() {
  if (std::exchange(succeeded_, true)) return;
  if (setup_->settings.push_to_hub) upload_model(setup_->settings, request_, observer_);
  on_success_(result());
}

JobResult Supervisor::result() const {
  JobResult result =
      attempt_->history.result(setup_->settings.output_dir, setup_->settings.load_best_model_at_end);
  if (job_->inputs().needs.classes > 0) result.class_names = read_labels(job_->inputs().config);
  result.problem = job_->inputs().needs.problem;
  attempt_->predictions.add_to(result);
  result.transport = start_.transport;
  result.link_faults = retries_->link_faults();
  result.dtype = setup_->settings.dtype();
  result.slow_calls = attempt_->slow_calls;
  result.notes = notes_;
  return result;
}

std::string Supervisor::moment() const {
  if (!attempt_ || !is_everyone(attempt_->ready)) return "while the job was starting";
  if (!trains()) return "in the pass over the rows";
  if (attempt_->history.steps_done() == job_->schedule().steps()) return "after the last step";
  return fmt::format("in step {}", attempt_->history.steps_done() + 1);
}

}  // namespace troupe
