// What the supervisor does with each report of a rank.
#include <fmt/format.h>
#include <spdlog/logger.h>

#include <algorithm>

#include "actors/rank/checkpointer.hpp"
#include "actors/supervisor/supervisor.hpp"
#include "core/error.hpp"
#include "job/row_feed.hpp"
#include "job/setup/job_summary.hpp"

namespace troupe {

void Supervisor::hear(int64_t rank, control::Hello /*hello*/) { local_ranks_->greet(rank); }

void Supervisor::hear(int64_t /*rank*/, const control::PutKey& put) {
  attempt_->keys.put(put.key, put.value);
}

void Supervisor::hear(int64_t rank, const control::GetKey& get) {
  if (get.key == export_key && !std::exchange(attempt_->exporting, true)) {
    output_->check_claim();
    final_model_->restore_if_vanished();
    attempt_->keys.put(export_key, "");
  }
  attempt_->keys.get(rank, get.key);
}

void Supervisor::hear(int64_t rank, const control::Pulse& pulse) {
  if (const std::optional<std::string> complaint = attempt_->watchdog.hear(rank, pulse))
    note(Kind::stall, fmt::format("{}, {}", moment(), *complaint));
  if (const std::optional<std::string> complaint = attempt_->watchdog.find_hung_kernel(rank))
    note_of_rank(rank, Kind::hung_kernel, fmt::format("{}, {}", moment(), *complaint));
}

void Supervisor::hear(int64_t rank, const control::Ready& memory) {
  if (setup_->own_ranks().contains(rank)) job_->check_loaded_weights();
  attempt_->history.add(rank, memory);
  observer_.log().log(rank == 0 ? spdlog::level::info : spdlog::level::debug, memory_line(rank, memory));
  ++attempt_->ready;
  attempt_->watchdog.note_ready(rank);
  observer_.on_ranks(attempt_->board.statuses());
  finish_if_due();
  // Rank 0 reports the rounds, and may do so before another rank's readiness arrives.
  if (rank == 0 && trains()) observer_.on_start(job_->schedule(), start_.resumption.step);
  if (rank == 0) attempt_->predictions.start_clock();
  on(message::RowsFed{});
  on(message::RewardsReady{});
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

void Supervisor::hear(int64_t rank, const control::Trying& trying) {
  attempt_->trials[rank] = trying.trial;
  tell(rank, control::Noted{});
}

void Supervisor::hear(int64_t rank, const control::Traced& traced) {
  if (trace_) trace_->add(rank, traced.spans);
}

void Supervisor::hear(int64_t /*rank*/, const control::Saving& saving) {
  const bool is_laid_out = attempt_->saves.begin(
      saving, attempt_->history, [&](const std::filesystem::path& folder) { objective_->save(folder); });
  if (saving.save.only_model) attempt_->keys.put(laid_out_key(saving.save), is_laid_out ? "" : "given up");
}

void Supervisor::hear(int64_t /*rank*/, const control::Saved& saved) { attempt_->saves.add(saved); }

void Supervisor::hear(int64_t /*rank*/, control::Paused paused) {
  attempt_->rounds_begun = std::max(attempt_->rounds_begun, paused.rounds_begun);
  if (is_everyone(++attempt_->paused))
    tell_all(control::StopAfter{attempt_->rounds_begun, attempt_->finishing});
}

void Supervisor::hear(int64_t /*rank*/, control::Finished finished) {
  attempt_->slow_calls += finished.slow_calls;
  if (!is_everyone(++attempt_->finished)) return;
  attempt_->saves.release(attempt_->history);
  if (!finished.exported && reward_failure_) throw RunError("{}", *reward_failure_);
  if (!finished.exported && starved_) {
    const int64_t done = attempt_->history.steps_done();
    throw InputError(
        "the rows ended after {}, but max_steps {} takes {}. To go on{}, start the job again with "
        "resume_from_checkpoint latest",
        request_.feed->rows(), job_->schedule().steps(), job_->workload().train_rows,
        done > 0 ? fmt::format(", or to finish with max_steps {}", done) : "");
  }
  if (!finished.exported && attempt_->post_mortem.cause())
    throw RunError("{}", attempt_->post_mortem.cause()->text);
  if (!finished.exported) throw JobStopped();
  if (trains()) publish();
  tell_all(control::Dismiss{});
  // A rank that died just now will not be heard of again.
  if (attempt_->post_mortem.cause()) succeed();
}

void Supervisor::hear(int64_t rank, const control::Failed& failed) {
  using Cause = control::Failed::Cause;
  if (failed.cause == Cause::bad_link) return note(Kind::bad_link, failed.message);
  if (failed.cause == Cause::bad_input && !is_everyone(attempt_->ready))
    return note(Kind::bad_input, failed.message);
  if (failed.cause != Cause::divergence)
    return note_of_rank(rank, Kind::error,
                        fmt::format("rank {} failed {}: {}", rank, moment(), failed.message));
  if (attempt_->post_mortem.cause() && attempt_->post_mortem.cause()->kind == Kind::divergence) return;
  note(Kind::divergence, failed.step == 0 ? failed.message
                                          : fmt::format("{}. The step's rows are {}", failed.message,
                                                        job_->rows_of(failed.step)));
}

}  // namespace troupe
