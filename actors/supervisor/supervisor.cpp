#include "actors/supervisor/supervisor.hpp"

#include <fmt/format.h>
#include <spdlog/logger.h>

#include <algorithm>

#include "actors/supervisor/machines/job_outcome.hpp"
#include "core/error.hpp"
#include "job/output/hub_upload.hpp"
#include "job/row_feed.hpp"
#include "model/families/classifier.hpp"

namespace troupe {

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
  const std::chrono::seconds limit(settings.ddp_timeout);
  rendezvous_begun_ = std::chrono::steady_clock::now();
  self_.send(message::RendezvousOver{}, limit);
  if (is_elastic() && wait_for_all < limit) self_.send(message::RendezvousOver{}, wait_for_all);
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
  if (remote_nodes_ && !is_elastic()) remote_nodes_->close_rendezvous();
  machine_.emplace(request_, *job_,
                   Machine::Links{LocalRanksListener(self_),
                                  [this](const machines::Report& report) {
                                    self_.send(message::MachineSaid{0, machines::encode(report)});
                                  },
                                  remote_nodes_ ? std::optional(remote_nodes_->keys()) : std::nullopt},
                   observer_.log());
  snapshots_.emplace(
      job_->schedule(), setup_->settings.snapshot_seconds,
      trains() ? job_->state_bytes() / request_.launch.machines : 0,
      [this](int64_t machine, const machines::Order& order) { tell_machine(machine, order); },
      observer_.log());
  if (request_.feed != nullptr)
    request_.feed->open(job_->open_spool(request_, observer_), job_->schedule().global_batch(),
                        [this] { self_.send(message::RowsFed{}); });
  checkpoints_->set_foreign_aside();
  observer_.on_claimed(checkpoints_->lineage());
  regroup();
  // Beats must not pile up behind a slow handler, whose time would then count as the ranks' silence.
  metronome_.emplace([this] {
    if (!beat_waiting_.exchange(true)) self_.send(message::Beat{});
  });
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

void Supervisor::on(message::Beat /*beat*/) {
  beat_waiting_ = false;
  if (phase_ != Phase::running) return give_up_stuck_machine();
  attempt_->board.beat();
  if (are_ready()) report_stragglers();
  observer_.on_ranks(attempt_->board.statuses());
  // With the model in place, a rank that does not leave is only in the way.
  if (attempt_->watch->beat() && have_finished()) succeed();
}

void Supervisor::ask_for_rows() {
  if (request_.feed == nullptr) return;
  const int64_t steps_done = attempt_->history.steps_done() - job_->workload().origin.step;
  const Range wanted = request_.feed->make_room(steps_done);
  if (!wanted.empty()) observer_.on_rows_wanted(wanted);
}

void Supervisor::on(message::RowsFed /*fed*/) {
  if (request_.feed == nullptr || !are_ready() || stopping_) return;
  tell_all(control::Fed{request_.feed->rows()});
  stop_if_starved();
}

// After a failure the ranks save what they have learned, unless they have finished without those rewards.
void Supervisor::on(message::RewardsReady /*ready*/) {
  if (!are_ready() || attempt_->finished > 0 || reward_failure_) return;
  try {
    for (const control::Scored& scored : objective_->take_scores()) tell_all(scored);
  } catch (const RunError& error) {
    if (!trains()) throw;
    reward_failure_ = error.what();
    attempt_->finishing = false;
    stopping_ = true;
    pause();
  }
}

void Supervisor::stop_if_starved() {
  if (request_.feed == nullptr || stopping_ || !request_.feed->has_ended()) return;
  const int64_t step = attempt_->history.steps_done() + 1;
  if (step > job_->schedule().steps() ||
      request_.feed->rows() >= job_->schedule().training_batch(step).rows.end)
    return;
  stopping_ = starved_ = true;
  pause();
}

void Supervisor::on(message::Stop /*stop*/) {
  if (have_finished()) return;
  if (!attempt_ || request_.cancel.stop_requested()) throw JobStopped();
  if (stopping_ || (phase_ == Phase::running && attempt_->finishing)) return;
  if (!request_.saves_when_stopped || !trains()) throw JobStopped();
  if (phase_ == Phase::running && attempt_->watch->has_failed()) {
    observer_.log().warn("stopping without the steps in progress, since {}",
                         attempt_->watch->post_mortem().cause()->text);
  }
  if (!are_ready() || attempt_->watch->has_failed()) return end_with(std::make_exception_ptr(JobStopped()));
  stopping_ = true;
  observer_.log().warn("stopping once the steps in progress are done and saved{}",
                       observer_.has_console() ? "; a second signal ends the job at once" : "");
  pause();
}

void Supervisor::on(message::Finish finish) {
  if (finish_step_) return;
  finish_step_ = std::max({finish.step, attempt_ ? attempt_->history.steps_done() : 0, int64_t{1}});
  observer_.log().info("Ending the job early, once step {} and any others in progress are done",
                       *finish_step_);
  finish_if_due();
}

void Supervisor::on(const message::Resize& resize) {
  TROUPE_ASSERT(machine_ && !remote_nodes_);
  resize_ = resize.number;
  machine_->move_to(resize.ranks, resize.environment);
  regroup_when_safe();
}

void Supervisor::finish_if_due() {
  if (!finish_step_ || stopping_ || !are_ready() || attempt_->winding_down || attempt_->finished > 0 ||
      attempt_->history.steps_done() < *finish_step_)
    return;
  if (!std::exchange(attempt_->finishing, true)) pause();
}

// A pause that is under way will do, since what follows it is decided only once all have answered.
void Supervisor::pause() {
  if (attempt_->winding_down || std::exchange(attempt_->pausing, true)) return;
  attempt_->paused = 0;
  snapshots_->suspend();
  tell_all(control::Pause{});
}

// Ranks that are only to regroup on this machine need no disk. An evaluation that proves the best does.
void Supervisor::wind_down() {
  attempt_->pausing = false;
  attempt_->winding_down = !attempt_->finishing;
  control::StopAfter stop{attempt_->rounds_begun, attempt_->finishing};
  if (!stop.finishes && !stopping_ && start_.takes_snapshots && !remote_nodes_ &&
      !setup_->settings.saves_each_best() &&
      !machine_->snapshots().objection_to_filling(snapshots_->next_place()))
    stop.snapshot = snapshots_->begin_next();
  tell_all(stop);
}

std::exception_ptr Supervisor::reason_to_stop() const {
  if (reward_failure_) return std::make_exception_ptr(RunError("{}", *reward_failure_));
  if (!starved_) return std::make_exception_ptr(JobStopped());
  const int64_t done = attempt_->history.steps_done();
  return std::make_exception_ptr(
      InputError("the rows ended after {}, but max_steps {} takes {}. To go on{}, start the job again with "
                 "resume_from_checkpoint latest",
                 request_.feed->rows(), job_->schedule().steps(), job_->workload().train_rows,
                 done > 0 ? fmt::format(", or to finish with max_steps {}", done) : ""));
}

void Supervisor::publish() {
  if (remote_nodes_) remote_nodes_->close_rendezvous();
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
  if (!attempt_ || !attempt_->watch->all_are_ready()) return "while the job was starting";
  if (!trains()) return "in the pass over the rows";
  if (attempt_->history.steps_done() == job_->schedule().steps()) return "after the last step";
  return fmt::format("in step {}", attempt_->history.steps_done() + 1);
}

}  // namespace troupe
