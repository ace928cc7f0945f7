#include "actors/rank/trainer.hpp"

#include <cmath>

namespace troupe {

Trainer::Trainer(const Settings& settings, const Timetable& timetable, const Programs& programs,
                 const Directory& directory, OnRound on_round, OnEnd on_end)
    : timetable_(timetable),
      rate_(make_rate_schedule(settings, timetable.warmup_steps(), timetable.steps())),
      programs_(programs),
      directory_(directory),
      on_round_(std::move(on_round)),
      on_end_(std::move(on_end)),
      evaluation_due_(timetable.evaluates_after(0)) {}

void Trainer::on(message::Start /*start*/) {
  last_round_end_ = std::chrono::steady_clock::now();
  begin_rounds();
}

void Trainer::on(const message::RoundDone& done) {
  const message::Round round = take(in_flight_).value();
  const auto now = std::chrono::steady_clock::now();
  const double seconds = std::chrono::duration<double>(now - std::exchange(last_round_end_, now)).count();
  const double loss = done.totals.loss / static_cast<double>(done.round_totals.targets);
  const double norm = std::sqrt(done.totals.squared_norm);
  if (!round.training && !std::isfinite(loss)) {
    throw RunError("the held-out loss after step {} is {}; lower learning_rate, or check the model's weights",
                   round.step, loss);
  }
  if (!std::isfinite(loss) || !std::isfinite(norm)) {
    throw RunError(
        "step {} has the loss {} and the gradient norm {}; lower learning_rate, or check the model's weights",
        round.step, loss, norm);
  }
  begin_rounds();
  if (round.training) {
    on_round_(
        control::StepDone{round.step, loss, norm, round.learning_rate, done.round_totals.tokens, seconds});
  } else {
    on_round_(control::EvaluationDone{round.step, loss, seconds});
  }
  if (in_flight_.empty()) directory_.optimizer.send(message::Export{});
}

void Trainer::on(message::Exported /*exported*/) { on_end_(nullptr); }

void Trainer::on(const message::Failure& failure) { on_end_(failure.error); }

void Trainer::begin_rounds() {
  while (std::ssize(in_flight_) < rounds_in_flight) {
    if (std::exchange(evaluation_due_, false)) {
      begin(false, timetable_.evaluation_deal());
    } else if (step_ < timetable_.steps()) {
      evaluation_due_ = timetable_.evaluates_after(++step_);
      begin(true, timetable_.training_deal(step_));
    } else {
      return;
    }
  }
}

void Trainer::begin(bool training, const Deal& deal) {
  const message::Round round{
      rounds_++, training, step_, deal.micro_batches(), tickets_, training ? rate_(step_ - 1) : 0};
  tickets_ += programs_.of(round).tickets_in_round(round.micro_batches);
  in_flight_.push_back(round);
  if (directory_.loader) directory_.loader.send(round);
  directory_.broadcaster.send(round);
  directory_.shard_owner.send(round);
  directory_.compute.send(round);
  directory_.optimizer.send(round);
}

}  // namespace troupe
