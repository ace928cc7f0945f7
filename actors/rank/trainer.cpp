#include "actors/rank/trainer.hpp"

#include <algorithm>
#include <cmath>

#include "model/scores.hpp"

namespace troupe {

Trainer::Trainer(const Settings& settings, const Timetable& timetable, const RankPlan& plan,
                 Ticket hook_tickets, const control::Resumption& resumption, bool rows_are_fed,
                 const Directory& directory, OnRound on_round, OnEnd on_end)
    : settings_(settings),
      timetable_(timetable),
      rate_(make_rate_schedule(settings, timetable.warmup_steps(), timetable.steps())),
      plan_(plan),
      hook_tickets_(hook_tickets),
      directory_(directory),
      on_round_(std::move(on_round)),
      on_end_(std::move(on_end)),
      step_(resumption.step),
      evaluation_due_(timetable.evaluates_after(step_) && !resumption.evaluated),
      updates_(resumption.updates),
      rows_fed_(rows_are_fed ? std::optional<int64_t>(0) : std::nullopt),
      step_saved_(step_) {}

void Trainer::on(message::Start /*start*/) {
  last_round_end_ = std::chrono::steady_clock::now();
  begin_rounds();
  end_if_idle();
}

void Trainer::on(const message::RoundDone& done) {
  const message::Round round = take(in_flight_).value();
  const auto now = std::chrono::steady_clock::now();
  const double seconds = std::chrono::duration<double>(now - std::exchange(last_round_end_, now)).count();
  const double loss = done.totals.loss / static_cast<double>(done.round_totals.targets);
  check(round, done, loss);
  const kernel::UpdateState& update = done.update;
  updates_ = {update.updates, update.loss_scale, update.spent_credit, update.clean_steps};
  begin_rounds();
  if (round.training) {
    on_round_(control::StepDone{round.step, loss, update.norm, update.learning_rate, done.round_totals.tokens,
                                seconds, update.loss_scale, update.skip != 0});
  } else {
    control::EvaluationDone evaluation{round.step, loss, seconds};
    if (!done.predictions.empty()) {
      const Scores scores = score_predictions(done.predictions);
      evaluation.accuracy = scores.accuracy;
      evaluation.f1 = scores.f1;
    }
    on_round_(evaluation);
  }
  if (round.save) announce(*round.save);
  report_saves();
  end_if_idle();
}

void Trainer::announce(const SaveId& save) {
  if (!save.only_model) step_saved_ = save.step;
  on_round_(control::Saving{save, updates_});
}

void Trainer::end_if_idle() {
  if (!in_flight_.empty() || (has_rounds_left() && !stopping_)) return;
  const bool is_news = !std::exchange(ending_, true);
  if (is_news && !has_rounds_left()) {
    if (updates_.updates == 0) {
      throw Divergence(
          "the gradient overflowed in all {} steps, so nothing was learned; lower {}, or use bf16", step_,
          settings_.loss_scale > 0 ? "loss_scale" : "initial_scale_power");
    }
    directory_.optimizer.send(message::Save{});
  } else if (is_news && step_saved_ < step_) {
    ++saves_pending_;
    announce({step_});
    directory_.optimizer.send(message::Save{SaveId{step_}});
  }
  if (has_rounds_left() && saves_pending_ == 0) on_end_(nullptr);
}

void Trainer::on(const control::Saved& saved) {
  saved_.push_back(saved);
  report_saves();
  end_if_idle();
}

// A checkpoint must not count before its step is done on this rank, hooks and all.
void Trainer::report_saves() {
  const auto makes_it = [&](const message::Round& round) {
    return round.training && round.step == saved_.front().save.step;
  };
  while (!saved_.empty() && std::ranges::none_of(in_flight_, makes_it)) {
    on_round_(*take(saved_));
    --saves_pending_;
  }
}

void Trainer::on(control::Pause /*pause*/) {
  round_limit_ = rounds_;
  on_round_(control::Paused{rounds_});
}

void Trainer::on(control::StopAfter stop) {
  round_limit_ = stop.rounds;
  stopping_ = true;
  begin_rounds();
  end_if_idle();
}

void Trainer::on(control::Fed fed) {
  rows_fed_ = fed.rows;
  // Waiting for rows is no part of a step's time.
  if (in_flight_.empty()) last_round_end_ = std::chrono::steady_clock::now();
  begin_rounds();
}

void Trainer::on(message::Exported /*exported*/) { on_end_(nullptr); }

void Trainer::on(const message::Failure& failure) { on_end_(failure.error); }

void Trainer::check(const message::Round& round, const message::RoundDone& done, double loss) const {
  const std::string when =
      fmt::format("{}step {}", round.training ? "" : "the evaluation after ", round.step);
  if (done.fault.found != 0) {
    throw RunError(
        "in {} a kernel met the index {} at position {}, where the limit is {}. The data was sound on the "
        "host, so suspect the device's memory or links, and run `troupe doctor`",
        when, done.fault.index, done.fault.position, done.fault.limit);
  }
  const Tape& tape = plan_.training.tape;
  const auto diverge = [&](const std::string& what, const std::string& where) {
    throw BadStep(round.training ? round.step : 0,
                  fmt::format("{}, first in {}; {}", what, where,
                              settings_.fp16 ? "use bf16, or lower learning_rate"
                                             : "lower learning_rate, or check the model's weights"));
  };
  // No loss scale can cure an overflow in the forward pass.
  if (!std::isfinite(loss)) {
    diverge(fmt::format("the loss of {} is not finite", when),
            done.bad_output ? "the output of " + tape.parameters.name_of(tape.probes[*done.bad_output])
                            : "the head");
  }
  if (!round.training || done.update.skip == 0) return;
  const std::string layer = tape.parameters.name_of(static_cast<int>(done.bad_gradient.value_or(0)));
  if (!settings_.fp16) diverge(fmt::format("the gradient of {} is not finite", when), layer);
  if (done.update.out_of_scale != 0)
    diverge(
        fmt::format("the gradient of {} overflows even at min_loss_scale {}", when, settings_.min_loss_scale),
        layer);
}

void Trainer::begin_rounds() {
  while (std::ssize(in_flight_) < rounds_in_flight && has_rounds_left() && rounds_ != round_limit_) {
    if (std::exchange(evaluation_due_, false)) {
      begin(false, timetable_.evaluation_deal());
      continue;
    }
    const Deal deal = timetable_.training_deal(step_ + 1);
    if (rows_fed_ && *rows_fed_ < deal.rows.end) return;
    evaluation_due_ = timetable_.evaluates_after(++step_);
    begin(true, deal);
  }
}

void Trainer::begin(bool training, const Deal& deal) {
  // Only the one round that may still be in flight can have been skipped without our knowing.
  static_assert(rounds_in_flight == 2);
  const int64_t expected = updates_.updates + (!in_flight_.empty() && in_flight_.front().training ? 1 : 0);
  message::Round round{.index = rounds_++,
                       .training = training,
                       .step = step_,
                       .micro_batches = deal.micro_batches(),
                       .first_ticket = tickets_,
                       .expected_updates = expected,
                       .learning_rate = rate_(expected),
                       .rate_after_skip = rate_(updates_.updates)};
  round.first_hook_ticket = tickets_ + program_for(round, plan_).tickets_in_round(round.micro_batches);
  tickets_ = round.first_hook_ticket + (training ? hook_tickets_ : 0);
  if (training && timetable_.saves_after(step_)) {
    round.save = {step_, settings_.save_only_model};
    ++saves_pending_;
  }
  in_flight_.push_back(round);
  if (directory_.loader) directory_.loader.send(round);
  directory_.broadcaster.send(round);
  directory_.shard_owner.send(round);
  directory_.compute.send(round);
  directory_.optimizer.send(round);
}

}  // namespace troupe
