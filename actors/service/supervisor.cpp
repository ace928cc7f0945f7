#include "actors/service/supervisor.hpp"

#include <fmt/format.h>
#include <spdlog/logger.h>

#include <algorithm>

#include "actors/rank/checkpointer.hpp"
#include "actors/service/farewell.hpp"
#include "actors/service/hardware.hpp"
#include "actors/service/job_summary.hpp"
#include "actors/service/resumption.hpp"
#include "actors/service/row_feed.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

using Cause = control::Failed::Cause;
using Kind = PostMortem::Kind;

// Time for the cause of a failure to arrive, and for a fresh pulse from each rank that lives.
constexpr std::chrono::milliseconds grace = Metronome::interval + std::chrono::milliseconds(100);

constexpr std::chrono::seconds wait_before_refusing{10};

}  // namespace

Supervisor::Supervisor(const JobRequest& request, JobObserver& observer, const SupervisorAddress& self,
                       std::function<void(JobResult)> on_success)
    : request_(request), observer_(observer), self_(self), on_success_(std::move(on_success)) {}

void Supervisor::on(message::Start /*start*/) {
  const Settings& settings = setup_.emplace(request_, observer_.log()).settings;
  claim_output();
  if (request_.launch.machines == 1) {
    prepare();
    return launch();
  }
  deputies_.emplace(*setup_, request_.environment, MachineListener(self_));
  observer_.log().info("Machine 0 of {} is waiting for the others", request_.launch.machines);
  self_.send(message::RendezvousOver{}, std::chrono::seconds(settings.ddp_timeout));
}

void Supervisor::claim_output() {
  const Settings& settings = setup_->settings;
  try {
    output_.emplace(settings.output_dir,
                    settings.overwrite_output_dir || CheckpointShelf::continues_in_place(settings));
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
  source_ = shelf_.emplace(settings, output_->path(), observer_, request_.stop).take_source();
  job_.emplace(*setup_, request_, output_->path(), observer_, source_ ? &source_->manifest : nullptr);
  if (BestModel::is_tracked(settings)) best_.emplace(*job_, output_->path(), observer_);
  job_->lay_out_model(output_->staging());
  shelf_->check_space(job_->timetable(), job_->checkpoint_bytes(settings.save_only_model), best_.has_value());
  if (!settings.trace.empty()) trace_.emplace(settings.trace);
  job_->describe(observer_.log());
  if (TensorBoardLog::is_wanted(settings)) tensorboard_.emplace(settings, observer_.log());
  if (job_->workload().origin.step == job_->timetable().steps())
    observer_.log().warn("the checkpoint is at the job's last step, so nothing is left to train");
}

void Supervisor::launch() {
  if (deputies_) gpu_ids_ = deputies_->gpu_ids();
  gpu_ids_.insert(gpu_ids_.begin(), setup_->gpu_ids());
  start_ = deal_gpus(gpu_ids_, setup_->ranks_per_machine());
  if (deputies_) start_.main_address = deputies_->main_address();
  retries_.emplace(setup_->settings, start_);
  if (start_.gpus_shared) {
    observer_.log().warn(
        "{} ranks share GPUs, of which this host has {}, so they exchange tensors {}; one rank for each GPU "
        "would be faster",
        setup_->mesh.ranks(), setup_->gpus.size(), description_of(retries_->transport()));
  }
  start_.workload = job_->workload();
  if (request_.feed != nullptr)
    request_.feed->open(job_->open_spool(request_, observer_), job_->timetable().global_batch(),
                        [this] { self_.send(message::RowsFed{}); });
  shelf_->mark_foreign();
  observer_.on_claimed();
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
      Watchdog(settings),
      History(job_->timetable(), setup_->mesh.ranks(), settings.fp16,
              checkpoint ? checkpoint->manifest.history : ""),
      PendingSaves(*job_, OutputFolder::saving_in(output_->path()), *shelf_, observer_.log())});
  start_.resumption = job_->fresh_start();
  if (checkpoint) {
    start_.resumption = {checkpoint->path, checkpoint->manifest.cursor.step,
                         attempt_->history.ends_with_evaluation(),
                         updates_from(checkpoint->manifest, settings)};
    observer_.log().info("Resuming from {}, after step {}", checkpoint->path.string(),
                         start_.resumption.step);
  }
  if (start_.resumption.step < job_->workload().origin.step)
    throw RunError("the checkpoint that the job resumed from is no longer sound");
  best_ ? best_->take_up(attempt_->history, checkpoint) : attempt_->history.set_best(std::nullopt);
  if (tensorboard_) tensorboard_->take_up(attempt_->history);
  start_.transport = retries_->transport();
  if (deputies_) deputies_->tell_all(start_);
  crew_.emplace(request_, *job_, start_, CrewListener(self_), observer_.log());
  fill_board();
}

void Supervisor::fill_board() {
  for (int64_t rank = 0; rank < setup_->mesh.ranks(); ++rank) {
    RankStatus status{.rank = rank};
    if (setup_->own_ranks().contains(rank)) status.pid = crew_->process_of(rank);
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
  if (setup_->own_ranks().contains(rank)) return crew_->tell(rank, control::encode(order));
  deputies_->tell(rank / setup_->ranks_per_machine(), machines::ToRank{rank, control::encode(order)});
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
      "machine {} did not join within ddp_timeout, {} s; check that all machines run, share output_dir and "
      "the token, and can reach this one",
      fmt::join(deputies_->missing(), ", "), setup_->settings.ddp_timeout);
}

void Supervisor::conclude(const std::exception_ptr& error) {
  if (request_.feed != nullptr) request_.feed->close(!error);
  if (deputies_) deputies_->tell_all(farewell_for(error));
  if (!error || !attempt_ || !shelf_->newest_step()) return;
  if (!observer_.has_console())
    return observer_.log().info("The run is saved up to step {}", *shelf_->newest_step());
  observer_.log().error(
      "The run is saved up to step {}. To go on, run the same command with --resume_from_checkpoint latest",
      *shelf_->newest_step());
}

void Supervisor::hear_from(int64_t machine, const machines::Join& join) {
  if (const std::optional<std::string> refusal = deputies_->admit(machine, join))
    refuse_at_rendezvous(*refusal);
  if (!deputies_->missing().empty()) return;
  if (refusal_) throw InputError("{}", *refusal_);
  deputies_->tell_all(machines::Prepare{});
  prepare();
  deputies_->expect(job_->facts());
}

void Supervisor::hear_from(int64_t machine, const machines::Prepared& prepared) {
  if (deputies_->note_prepared(machine, prepared)) launch();
}

void Supervisor::hear_from(int64_t /*machine*/, const machines::FromRank& said) {
  on(message::RankSaid{said.attempt, said.rank, said.frame});
}

void Supervisor::hear_from(int64_t /*machine*/, const machines::RankGone& gone) {
  if (gone.attempt != start_.attempt) return;
  if (!is_everyone(attempt_->finished)) {
    attempt_->board.note_failure(gone.rank);
    return note(Kind::death, fmt::format("{}, rank {} {}", moment(), gone.rank, gone.how));
  }
  if (!gone.cleanly) observer_.log().warn("rank {} {} after the model was saved", gone.rank, gone.how);
  if (is_everyone(++attempt_->ended)) succeed();
}

void Supervisor::hear_from(int64_t machine, const machines::End& end) {
  if (job_ || end.cause != machines::End::Cause::bad_input) throw_failure_of(machine, end);
  refuse_at_rendezvous(fmt::format("on machine {}: {}", machine, end.error));
  deputies_->note_gone(machine);
  if (deputies_->missing().empty()) on(message::RendezvousOver{});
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

void Supervisor::note(Kind kind, std::string text) {
  if (attempt_->post_mortem.add({kind, std::move(text)}))
    self_.send(message::GraceOver{start_.attempt}, grace);
}

void Supervisor::on(message::GraceOver over) {
  if (over.attempt != start_.attempt || is_everyone(attempt_->finished)) return;
  const auto [kind, text] = *attempt_->post_mortem.cause();
  if (kind == Kind::bad_input) throw InputError("{}", text);
  if (kind == Kind::divergence) throw RunError("{}", text);
  if (kind == Kind::bad_link) {
    observer_.log().warn(retries_->give_up_transport(attempt_->post_mortem.bad_links()));
  } else {
    const std::string failure = kind == Kind::error ? text
                                                    : fmt::format("{}. Each rank's recent calls:{}", text,
                                                                  attempt_->watchdog.account());
    if (stopping_) throw RunError("{}", failure);
    observer_.log().warn(retries_->count_restart(failure));
  }
  crew_.reset();
  ++start_.attempt;
  start_ranks(shelf_->newest_sound());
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

void Supervisor::stop_if_starved() {
  if (request_.feed == nullptr || stopping_ || !request_.feed->has_ended()) return;
  const int64_t step = attempt_->history.steps_done() + 1;
  if (step > job_->timetable().steps() ||
      request_.feed->rows() >= job_->timetable().training_deal(step).rows.end)
    return;
  stopping_ = starved_ = true;
  tell_all(control::Pause{});
}

void Supervisor::on(message::Stop /*stop*/) {
  if (attempt_ && (stopping_ || is_everyone(attempt_->finished))) return;
  if (!attempt_ || !request_.saves_when_stopped || !is_everyone(attempt_->ready) ||
      attempt_->post_mortem.cause())
    throw JobStopped();
  stopping_ = true;
  observer_.log().warn("stopping once the steps in progress are done and saved{}",
                       observer_.has_console() ? "; a second signal ends the job at once" : "");
  tell_all(control::Pause{});
}

void Supervisor::hear(int64_t rank, control::Hello /*hello*/) { crew_->greet(rank); }

void Supervisor::hear(int64_t /*rank*/, const control::PutKey& put) {
  attempt_->keys.put(put.key, put.value);
}

void Supervisor::hear(int64_t rank, const control::GetKey& get) { attempt_->keys.get(rank, get.key); }

void Supervisor::hear(int64_t rank, const control::Pulse& pulse) {
  if (const std::optional<std::string> complaint = attempt_->watchdog.hear(rank, pulse))
    note(Kind::stall, fmt::format("{}, {}", moment(), *complaint));
}

void Supervisor::hear(int64_t rank, const control::Ready& memory) {
  attempt_->history.add(rank, memory);
  observer_.log().log(rank == 0 ? spdlog::level::info : spdlog::level::debug, memory_line(rank, memory));
  ++attempt_->ready;
  attempt_->watchdog.note_ready(rank);
  observer_.on_ranks(attempt_->board.statuses());
  // Rank 0 reports the rounds, and may do so before another rank's readiness arrives.
  if (rank == 0) observer_.on_start(job_->timetable(), start_.resumption.step);
  on(message::RowsFed{});
}

void Supervisor::hear(int64_t /*rank*/, const control::StepDone& step) {
  if (step.skipped)
    observer_.log().info("step {} overflowed in fp16 and was skipped; the loss scale is now {}", step.step,
                         step.loss_scale);
  observer_.on_step(step);
  const std::optional<LoggedStep> entry = attempt_->history.add(step);
  ask_for_rows();
  stop_if_starved();
  if (!entry) return;
  if (tensorboard_) tensorboard_->follow(attempt_->history);
  observer_.on_logged(*entry);
}

void Supervisor::hear(int64_t /*rank*/, const control::EvaluationDone& evaluation) {
  attempt_->history.add(evaluation);
  if (best_) best_->consider(attempt_->history, evaluation);
  if (tensorboard_) tensorboard_->follow(attempt_->history);
  observer_.on_evaluation(evaluation);
  attempt_->saves.release(attempt_->history);
}

void Supervisor::hear(int64_t /*rank*/, const control::Note& note) {
  if (notes_.insert(note.text).second) observer_.log().info("Note:   {}", note.text);
}

void Supervisor::hear(int64_t rank, const control::Traced& traced) {
  if (trace_) trace_->add(rank, traced.spans);
}

void Supervisor::hear(int64_t /*rank*/, const control::Saving& saving) {
  attempt_->saves.begin(saving, attempt_->history);
  if (saving.save.only_model) attempt_->keys.put(laid_out_key(saving.save), "");
}

void Supervisor::hear(int64_t /*rank*/, const control::Saved& saved) { attempt_->saves.add(saved); }

void Supervisor::hear(int64_t /*rank*/, control::Paused paused) {
  attempt_->rounds_begun = std::max(attempt_->rounds_begun, paused.rounds_begun);
  if (is_everyone(++attempt_->paused)) tell_all(control::StopAfter{attempt_->rounds_begun});
}

void Supervisor::hear(int64_t /*rank*/, control::Finished finished) {
  if (!is_everyone(++attempt_->finished)) return;
  attempt_->saves.release(attempt_->history);
  if (!finished.exported && starved_) {
    const int64_t done = attempt_->history.steps_done();
    throw InputError(
        "the rows ended after {}, but max_steps {} takes {}. To go on{}, start the job again with "
        "resume_from_checkpoint latest",
        request_.feed->rows(), job_->timetable().steps(), job_->workload().train_rows,
        done > 0 ? fmt::format(", or to finish with max_steps {}", done) : "");
  }
  if (!finished.exported) throw JobStopped();
  if (best_) best_->load_into(output_->staging(), attempt_->history);
  attempt_->history.close();
  attempt_->history.write(output_->staging());
  if (tensorboard_) tensorboard_->follow(attempt_->history);
  job_->check_export();
  observer_.on_publishing(attempt_->history.result(setup_->settings.output_dir), output_->staging());
  if (request_.feed != nullptr && request_.feed->rows() > job_->workload().train_rows) {
    observer_.log().warn("{} fed rows lie beyond max_steps; they stay in {} for a job that resumes",
                         request_.feed->rows() - job_->workload().train_rows, RowSpool::file_name);
  }
  output_->publish();
  shelf_->remove_foreign();
  tell_all(control::Dismiss{});
  // A rank that died just now will not be heard of again.
  if (attempt_->post_mortem.cause()) succeed();
}

void Supervisor::hear(int64_t rank, const control::Failed& failed) {
  if (failed.cause == Cause::bad_link) return note(Kind::bad_link, failed.message);
  if (failed.cause == Cause::bad_input && !is_everyone(attempt_->ready))
    return note(Kind::bad_input, failed.message);
  if (failed.cause != Cause::divergence)
    return note(Kind::error, fmt::format("rank {} failed {}: {}", rank, moment(), failed.message));
  if (attempt_->post_mortem.cause() && attempt_->post_mortem.cause()->kind == Kind::divergence) return;
  note(Kind::divergence, failed.step == 0 ? failed.message
                                          : fmt::format("{}. The step's rows are {}", failed.message,
                                                        job_->rows_of(failed.step)));
}

void Supervisor::succeed() {
  JobResult result = attempt_->history.result(setup_->settings.output_dir);
  result.transport = start_.transport;
  result.link_faults = retries_->link_faults();
  on_success_(std::move(result));
}

std::string Supervisor::moment() const {
  if (!attempt_ || !is_everyone(attempt_->ready)) return "while the job was starting";
  if (attempt_->history.steps_done() == job_->timetable().steps()) return "after the last step";
  return fmt::format("in step {}", attempt_->history.steps_done() + 1);
}

}  // namespace troupe
