// What the supervisor does with each report of a rank.
#include <fmt/format.h>
#include <spdlog/logger.h>

#include <algorithm>

#include "actors/rank/checkpointer.hpp"
#include "actors/supervisor/supervisor.hpp"
#include "core/error.hpp"
#include "job/setup/job_summary.hpp"

namespace troupe {

// Once the model is written, a snapshot has nothing to add.
void Supervisor::hear_rank(int64_t rank, const control::Report& report) {
  TROUPE_ASSERT(rank >= 0 && rank < ranks());
  try {
    if (start_.machines[rank] == 0 && !machine_->passes_on(rank, report)) return;
    attempt_->board.hear(rank, report);
    attempt_->watch->hear(rank, report);
    std::visit([&](const auto& content) { hear(rank, content); }, report);
  } catch (const std::runtime_error&) {
    if (have_finished()) throw;
    end_with(std::current_exception());
  }
}

void Supervisor::hear(int64_t /*rank*/, const control::GetKey& get) {
  if (get.key != export_key || std::exchange(attempt_->exporting, true)) return;
  output_->check_claim();
  final_model_->restore_if_vanished();
  attempt_->watch->keys().put(export_key, "");
}

void Supervisor::hear(int64_t rank, const control::Pulse& pulse) {
  if (pulse.pace && are_ready()) attempt_->stragglers.hear(rank, *pulse.pace);
}

void Supervisor::report_stragglers() {
  for (const Stragglers::Change& change : attempt_->stragglers.beat()) {
    observer_.log().log(change.slowdown ? spdlog::level::warn : spdlog::level::info,
                        change.text(attempt_->board.status(change.rank)));
  }
  for (int64_t rank = 0; rank < ranks(); ++rank)
    attempt_->board.status(rank).slowdown = attempt_->stragglers.slowdown(rank);
}

void Supervisor::hear(int64_t rank, const control::Ready& memory) {
  attempt_->history.add(rank, memory);
  observer_.log().log(rank == 0 ? spdlog::level::info : spdlog::level::debug, memory_line(rank, memory));
  // Rank 0 reports the rounds, and may do so before another rank's readiness arrives.
  if (rank == 0 && trains()) observer_.on_start(job_->schedule(), start_.resumption.step);
  if (rank == 0) attempt_->predictions.start_clock();
  if (!are_ready()) return;
  observer_.on_ranks(attempt_->board.statuses());
  finish_if_due();
  on(message::RowsFed{});
  on(message::RewardsReady{});
  if (wants_regroup_) regroup_when_safe();
}

void Supervisor::hear(int64_t /*rank*/, const control::StepDone& step) {
  if (step.skipped)
    observer_.log().info("step {} overflowed in fp16 and was skipped; the loss scale is now {}", step.step,
                         step.loss_scale);
  objective_->note_step(step.step);
  observer_.on_step(step);
  const std::optional<LoggedStep> entry = attempt_->history.add(step);
  ask_for_rows();
  stop_if_starved();
  finish_if_due();
  if (are_ready()) snapshots_->note_step(step);
  if (!entry) return;
  if (trackers_) trackers_->follow(attempt_->history);
  observer_.on_logged(*entry);
}

void Supervisor::hear(int64_t /*rank*/, const control::EvaluationDone& evaluation) {
  attempt_->history.add(evaluation);
  if (!trains()) return;
  const control::AfterEvaluation order =
      best_ ? best_->consider(attempt_->history, evaluation) : control::AfterEvaluation{};
  if (setup_->settings.acts_on_evaluations()) tell_all(order);
  if (trackers_) trackers_->follow(attempt_->history);
  observer_.on_evaluation(evaluation);
  if (order.stops && evaluation.step < job_->schedule().steps())
    observer_.log().info("Stopping early, after {} evaluations without improvement",
                         *setup_->settings.early_stopping_patience);
  attempt_->saves.release(attempt_->history);
}

void Supervisor::hear(int64_t rank, const control::Predicted& predicted) {
  attempt_->predictions.add(rank, predicted);
}

void Supervisor::hear(int64_t /*rank*/, const control::Completed& completed) {
  if (request_.on_tokens) request_.on_tokens(completed.row, completed.ids, completed.is_whole);
  attempt_->predictions.add(completed);
}

void Supervisor::hear(int64_t /*rank*/, const control::Note& note) {
  if (std::ranges::count(notes_, note.text, &control::Note::text) > 0) return;
  notes_.push_back(note);
  note.is_warning ? observer_.log().warn("{}", note.text) : observer_.log().info("Note:   {}", note.text);
}

void Supervisor::hear(int64_t rank, const control::Traced& traced) {
  if (trace_) trace_->add(rank, traced.spans);
}

// A snapshot that followed a lost checkpoint would keep that from being made again.
void Supervisor::hear(int64_t /*rank*/, const control::Saving& saving) {
  if (saving.save.snapshot) {
    if (!attempt_->watch->has_failed()) snapshots_->hear(saving, attempt_->history, objective_->state());
    return;
  }
  const bool is_laid_out = attempt_->saves.begin(
      saving, attempt_->history,
      [&](const std::filesystem::path& folder) { objective_->save(objective_->state(), folder); });
  if (saving.save.only_model)
    attempt_->watch->keys().put(laid_out_key(saving.save), is_laid_out ? "" : "given up");
}

void Supervisor::hear(int64_t /*rank*/, const control::Saved& saved) {
  if (!saved.save.snapshot) return attempt_->saves.add(saved);
  if (!attempt_->watch->has_failed()) snapshots_->hear(saved);
}

void Supervisor::hear(int64_t /*rank*/, control::Paused paused) {
  attempt_->rounds_begun = std::max(attempt_->rounds_begun, paused.rounds_begun);
  if (is_everyone(++attempt_->paused)) wind_down();
}

void Supervisor::hear(int64_t /*rank*/, control::Finished finished) {
  attempt_->slow_calls += finished.slow_calls;
  if (!is_everyone(++attempt_->finished)) return;
  attempt_->saves.release(attempt_->history);
  const std::optional<PostMortem::Finding>& cause = attempt_->watch->post_mortem().cause();
  if (!finished.exported) {
    if (!stopping_) return regroup();
    const bool has_failed = cause && !reward_failure_ && !starved_;
    return end_with(has_failed ? std::make_exception_ptr(RunError("{}", cause->text)) : reason_to_stop());
  }
  if (trains() && final_model_->has_lost_files()) {
    attempt_->watch->note(Kind::error, fmt::format("the model could not be saved: files vanished from {}",
                                                   output_->staging().string()));
    return regroup_after_failure();
  }
  if (trains()) publish();
  tell_all(control::Dismiss{});
  // A rank that died just now will not be heard of again.
  if (!cause) return;
  observer_.log().warn("{}. The job had finished before it could restart", cause->text);
  succeed();
}

void Supervisor::hear(int64_t /*rank*/, const control::Failed& failed) {
  const std::optional<PostMortem::Finding>& cause = attempt_->watch->post_mortem().cause();
  if (failed.cause != control::Failed::Cause::divergence || (cause && cause->kind == Kind::divergence))
    return;
  attempt_->watch->note(Kind::divergence, failed.step == 0
                                              ? failed.message
                                              : fmt::format("{}. The step's rows are {}", failed.message,
                                                            job_->rows_of(failed.step)));
}

}  // namespace troupe
