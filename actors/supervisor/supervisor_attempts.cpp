// How the supervisor gets from one attempt to the next: it ends the ranks, judges their failure, finds a
// layout for the devices that are left, and starts ranks on the newest state.
#include <fmt/format.h>
#include <spdlog/logger.h>

#include "actors/supervisor/supervisor.hpp"
#include "core/error.hpp"
#include "io/checkpoint/piece_files.hpp"
#include "job/output/resumption.hpp"
#include "job/setup/hardware.hpp"
#include "job/setup/job_summary.hpp"

namespace troupe {
namespace {

// Machine 0 carries out its orders on this thread, so the others should have theirs before it.
template <class Value>
std::map<int64_t, Value, std::greater<>> last_machine_first(const std::map<int64_t, Value>& by_machine) {
  return {by_machine.begin(), by_machine.end()};
}

}  // namespace

// Until a rank is ready, no step can be lost. A failed attempt is followed by a regrouping anyway.
void Supervisor::regroup_when_safe() {
  wants_regroup_ = true;
  if (phase_ != Phase::running) return regroup();
  if (attempt_->watch->has_failed() || attempt_->finished > 0 || attempt_->finishing) return;
  if (attempt_->watch->ready() == 0) return regroup();
  if (are_ready()) pause();
}

void Supervisor::on(message::GraceOver over) {
  if (is_current(over.attempt) && !have_finished()) regroup_after_failure();
}

void Supervisor::regroup_after_failure() {
  regrouping_.emplace(Regrouping{attempt_->watch->post_mortem(), attempt_->watch->failure()});
  regroup();
}

void Supervisor::end_with(const std::exception_ptr& error) {
  if (!ending_) ending_ = error;
  if (unsaved_snapshot() == nullptr) std::rethrow_exception(ending_);
  regroup();
}

// It may be called again before the machines have answered. Their earlier answers then count for nothing.
void Supervisor::regroup() {
  const bool is_first = phase_ == Phase::preparing;
  if (!is_first) ++start_.attempt;
  phase_ = Phase::gathering;
  wants_regroup_ = false;
  snapshots_->suspend();
  if (!regrouping_) regrouping_.emplace();
  const std::vector<int64_t> others = remote_nodes_ ? remote_nodes_->prepared() : std::vector<int64_t>();
  regrouping_->awaited = {others.begin(), others.end()};
  regrouping_->awaited.insert(0);
  regrouping_->beats = 0;
  const machines::Regroup order{start_.attempt, !is_first && !ending_};
  for (const int64_t machine : others) tell_machine(machine, order);
  tell_machine(0, order);
}

void Supervisor::hear_from(int64_t machine, const machines::Offer& offer) {
  if (phase_ != Phase::gathering || offer.attempt != start_.attempt) return;
  offers_[machine] = offer;
  devices_.offer(machine, offer.hardware);
  note_answer(machine);
}

void Supervisor::hear_from(int64_t machine, const machines::SnapshotMoved& moved) {
  if (moved.attempt != start_.attempt) return;
  if (phase_ == Phase::running) return snapshots_->hear(machine, moved);
  if (regrouping_->write_error.empty()) regrouping_->write_error = moved.error;
  note_answer(machine);
}

void Supervisor::note_answer(int64_t machine) {
  if (regrouping_->awaited.erase(machine) == 0 || !regrouping_->awaited.empty()) return;
  phase_ == Phase::gathering ? on_gathered() : on_written();
}

// Ranks can read a snapshot only on the machine that has it. A job that is to end early wants a checkpoint.
void Supervisor::on_gathered() {
  for (const int64_t machine : leaving_) devices_.withdraw(machine);
  try {
    if (!ending_ && regrouping_->post_mortem) judge_failure();
    if (!ending_ && stopping_) ending_ = reason_to_stop();
    if (resize_) {
      devices_.forget_failures();
      observer_.on_resized(*std::exchange(resize_, std::nullopt));
    }
    if (!ending_) rearrange();
  } catch (const std::runtime_error&) {
    ending_ = std::current_exception();
  }
  const Snapshot* snapshot = unsaved_snapshot();
  if (snapshot != nullptr && (ending_ || remote_nodes_ || finish_step_)) return write_snapshot(*snapshot);
  go_on();
}

// Only a rank that failed alone says something of its device.
void Supervisor::judge_failure() {
  const PostMortem post_mortem = *std::exchange(regrouping_->post_mortem, std::nullopt);
  const std::map<int64_t, std::string> suspects = post_mortem.suspects();
  const int64_t fewest = trains() ? setup_->settings.fewest_ranks() : setup_->settings.num_processes;
  const Kind kind = post_mortem.cause()->kind;
  // The run would only diverge again from there.
  if (kind == Kind::divergence) snapshots_->forget();
  if (kind == Kind::failed_self_check) {
    for (const auto& [rank, finding] : suspects) leave_out(places_.at(rank), finding, kind);
    if (std::ssize(devices_.places()) >= fewest) return;
  }
  if (const std::optional<std::string> warning = retries_->cure(post_mortem))
    return observer_.log().warn(*warning);
  if (stopping_) throw RunError("{}", reward_failure_.value_or(regrouping_->failure));
  if (suspects.size() == 1) {
    const Place& place = places_.at(suspects.begin()->first);
    if (devices_.count_failure(place) >= 2 && devices_.count_without(place) >= fewest) {
      observer_.log().warn(regrouping_->failure);
      return leave_out(place, "it has failed twice", kind);
    }
  }
  observer_.log().warn(retries_->count_restart(regrouping_->failure));
}

// A job's own settings can cause a death or a timeout, so those are no reason for others to shun a GPU.
void Supervisor::leave_out(const Place& place, const std::string& reason, Kind kind) {
  devices_.leave_out(place);
  observer_.log().warn("{} is left out: {}", place.name(), reason);
  if (kind == Kind::failed_self_check || kind == Kind::device_error)
    observer_.on_gpu_left_out(place.gpu_id, reason);
}

// On the same devices the layout stays, and with it the bits of the result.
void Supervisor::rearrange() {
  const Settings& settings = setup_->settings;
  std::vector<Place> places = devices_.places();
  places.resize(std::min(std::ssize(places), settings.num_processes));
  if (places == places_ && !places.empty()) return;
  const bool is_as_checked =
      start_.attempt == 0 && !setup_->starts_short() && std::ssize(places) == settings.num_processes;
  int64_t spare = std::numeric_limits<int64_t>::max();
  for (const auto& [machine, offer] : offers_) spare = std::min(spare, offer.spare_memory);
  Arrangement chosen =
      is_as_checked ? Arrangement{places, job_->own_layout(spare)} : arrange(*job_, devices_);
  places_ = std::move(chosen.places);
  DevicePool::assign(places_, start_);
  start_.settings = job_->settings_for_ranks(chosen.layout);
  start_.workload = chosen.layout.workload;
  if (retries_) {
    retries_->rearrange(settings, start_, setup_->capability());
  } else {
    retries_.emplace(settings, start_, setup_->capability());
  }
  if (!is_as_checked) {
    const Settings now = parse_settings(start_.settings);
    observer_.log().info("Going on with {} rank{}", ranks(), ranks() == 1 ? "" : "s");
    observer_.log().info(layout_line(now));
    if (trains()) observer_.log().info(batch_line(now, StepSchedule(now, start_.workload)));
  }
  if (!start_.gpus_shared) return;
  observer_.log().warn(
      "{} ranks share GPUs, of which this host has {}, so they exchange tensors {}; one rank for each GPU "
      "would be faster",
      ranks(),
      std::ranges::count_if(offers_.at(0).hardware.gpus, [](const Gpu& gpu) { return !gpu.id.empty(); }),
      description_of(retries_->transport()));
}

const Snapshot* Supervisor::unsaved_snapshot() const {
  const Snapshot* snapshot = snapshots_->newest();
  return snapshot != nullptr && snapshot->step > checkpoints_->newest_step().value_or(0) ? snapshot : nullptr;
}

void Supervisor::write_snapshot(const Snapshot& snapshot) {
  phase_ = Phase::writing;
  regrouping_->beats = 0;
  const SaveId save{snapshot.step};
  const std::filesystem::path folder = OutputFolder::saving_in(output_->path());
  std::string& error = regrouping_->write_error;
  error.clear();
  try {
    output_->check_claim();
    PendingSaves& saves =
        regrouping_->writing.emplace(*job_, 1, folder, *checkpoints_, observer_.log(),
                                     [&error](std::string lost) { error = std::move(lost); });
    History history = snapshot.history;
    checkpoints_->set_folder_with_log({});
    saves.begin({save, snapshot.updates}, history, [&](const std::filesystem::path& checkpoint) {
      objective_->save(snapshot.objective, checkpoint);
    });
    saves.release(history);
  } catch (const RunError& failure) {
    error = failure.what();
    return on_written();
  }
  for (const auto& [machine, writers] : last_machine_first(snapshot.sources().value())) {
    regrouping_->awaited.insert(machine);
    tell_machine(machine, machines::WriteSnapshot{start_.attempt, snapshot.place,
                                                  folder.filename() / save.text(), writers});
  }
}

void Supervisor::on_written() {
  const Snapshot& snapshot = *snapshots_->newest();
  const SaveId save{snapshot.step};
  std::string& error = regrouping_->write_error;
  try {
    if (error.empty()) {
      PieceReader(OutputFolder::saving_in(output_->path()) / save.text(), snapshot.pieces).verify();
      regrouping_->writing->add({save, snapshot.pieces});
    }
  } catch (const std::runtime_error& failure) {
    error = failure.what();
  }
  if (!error.empty())
    observer_.log().warn("the snapshot of step {} could not be saved: {}", save.step, error);
  go_on(error.empty() ? std::optional(save.step) : std::nullopt);
}

// The one that new ranks can read from memory, if there is one.
const Snapshot* Supervisor::sound_snapshot() {
  const Snapshot* snapshot = remote_nodes_ ? nullptr : unsaved_snapshot();
  if (snapshot == nullptr) return nullptr;
  try {
    PieceReader(machine_->snapshots().descriptors(snapshot->place), snapshot->pieces).verify();
    return snapshot;
  } catch (const std::runtime_error& failure) {
    observer_.log().warn("passing over the snapshot of step {}: {}", snapshot->step, failure.what());
    return nullptr;
  }
}

void Supervisor::go_on(std::optional<int64_t> verified_step) {
  if (ending_) std::rethrow_exception(ending_);
  for (const int64_t machine : std::exchange(leaving_, {})) {
    remote_nodes_->dismiss(machine, {machines::End::Cause::stopped});
    offers_.erase(machine);
  }
  if (!attempt_) return start_ranks(std::exchange(source_, std::nullopt), nullptr);
  const Snapshot* snapshot = sound_snapshot();
  if (snapshot == nullptr) snapshots_->forget();
  try {
    start_ranks(snapshot == nullptr ? checkpoints_->newest_sound(verified_step) : std::nullopt, snapshot);
  } catch (const std::runtime_error&) {
    end_with(std::current_exception());
  }
}

void Supervisor::start_ranks(const std::optional<Checkpoint>& checkpoint, const Snapshot* snapshot) {
  const Settings& settings = setup_->settings;
  const RankWatch::Owner owner{[this](int64_t rank, const control::Order& order) { tell(rank, order); },
                               [this] { return moment(); },
                               [this] { self_.send(message::GraceOver{start_.attempt}, PostMortem::grace); }};
  regrouping_.reset();
  attempt_.emplace(Attempt{
      std::make_unique<RankWatch>(parse_settings(start_.settings), !start_.gpus.empty(), owner),
      snapshot != nullptr ? snapshot->history : History(job_->schedule(), ranks(), settings.fp16),
      PendingSaves(*job_, ranks(), OutputFolder::saving_in(output_->path()), *checkpoints_, observer_.log(),
                   [this](std::string reason) { attempt_->watch->note(Kind::error, std::move(reason)); }),
      Predictions(*job_, observer_.log()), Stragglers(ranks())});
  phase_ = Phase::running;
  start_.resumption = job_->fresh_start();
  start_.snapshot.reset();
  checkpoints_->set_folder_with_log({});
  if (checkpoint) take_up(*checkpoint);
  if (snapshot != nullptr) take_up(*snapshot);
  if (start_.resumption.step < job_->workload().origin.step)
    throw RunError("the checkpoint that the job resumed from is no longer sound");
  if (!best_) attempt_->history.set_best(std::nullopt);
  if (best_ && snapshot == nullptr) best_->take_up(attempt_->history, checkpoint);
  start_.resumption.is_last_step = (best_ && best_->is_out_of_patience(attempt_->history)) ||
                                   (finish_step_ && start_.resumption.step >= *finish_step_);
  objective_->begin_attempt(start_.resumption, snapshot != nullptr ? &snapshot->objective : nullptr);
  if (trackers_) trackers_->take_up(attempt_->history);
  if (remote_nodes_) start_.main_address = remote_nodes_->main_address();
  start_.transport = retries_->transport();
  start_.kernel_faults = retries_->kernel_faults();
  // Hooks may keep state of their own, for the steps that have a checkpoint.
  start_.takes_snapshots = trains() && request_.rank_program.empty() && request_.gradient_folder.empty() &&
                           settings.snapshot_seconds > 0 && (settings.max_restarts > 0 || is_elastic());
  snapshots_->begin_attempt(start_, offers_);
  for (const auto& [machine, offer] : last_machine_first(offers_)) tell_machine(machine, start_);
  fill_board();
  ask_for_rows();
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
  start_.resumption = {.checkpoint = checkpoint.path,
                       .step = checkpoint.manifest.cursor.step,
                       .evaluated = history.ends_with_evaluation(),
                       .updates = updates_from(checkpoint.manifest, setup_->settings)};
  observer_.log().info("Resuming from {}, after step {}", checkpoint.path.string(), start_.resumption.step);
  observer_.on_resuming(history.entries(), start_.resumption.step);
}

void Supervisor::take_up(const Snapshot& snapshot) {
  attempt_->history.set_ranks(ranks());
  start_.snapshot = snapshot.place;
  start_.resumption = {.snapshot = snapshot.pieces,
                       .step = snapshot.step,
                       .evaluated = snapshot.history.ends_with_evaluation(),
                       .updates = snapshot.updates};
  observer_.log().info("Resuming from the snapshot of step {}", snapshot.step);
  observer_.on_resuming(snapshot.history.entries(), snapshot.step);
}

void Supervisor::fill_board() {
  for (int64_t rank = 0; rank < ranks(); ++rank) {
    const Place& place = places_[rank];
    RankStatus status{.rank = rank, .host = place.host};
    if (place.machine == 0) status.pid = machine_->process_of(rank);
    if (!place.gpu_id.empty()) status.device = place.gpu_id;
    attempt_->board.add(std::move(status));
  }
  observer_.on_ranks(attempt_->board.statuses());
}

}  // namespace troupe
