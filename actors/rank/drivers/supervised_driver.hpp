// Trains on each step's rows, and evaluates and saves at the steps that the schedule names.
#pragma once

#include "actors/rank/drivers/driver.hpp"
#include "comm/control/rank_protocol.hpp"
#include "config/rate_schedule.hpp"

namespace troupe {

class SupervisedDriver final : public Driver {
 public:
  SupervisedDriver(const Settings& settings, const StepSchedule& schedule,
                   const control::Resumption& resumption)
      : settings_(settings),
        schedule_(schedule),
        rate_(make_rate_schedule(settings, schedule.warmup_steps(), schedule.steps())),
        step_(resumption.step),
        last_step_(resumption.is_last_step ? step_ : schedule.steps()),
        evaluated_(resumption.evaluated),
        evaluation_due_(evaluates_after(step_) && !evaluated_) {}

  bool has_commands_left() const override {
    return evaluation_due_ || awaits_order_ || save_due_ || step_ < last_step_;
  }
  double learning_rate(int64_t updates_made) const override { return rate_(updates_made); }
  bool awaits_order() const override { return awaits_order_; }

  using Driver::obey;
  void obey(control::AfterEvaluation order) override {
    awaits_order_ = false;
    save_due_ |= order.saves;
    if (order.stops) last_step_ = step_;
  }

  void end_after_this_step() override {
    if (step_ == last_step_) return;
    last_step_ = std::max<int64_t>(step_, 1);
    if (step_ == 0) return;
    evaluation_due_ |= !evaluated_ && evaluates_after(step_);
    save_due_ |= !saved_ && saves_after(step_);
  }

  std::optional<Command> next(std::optional<int64_t> rows_fed) override {
    if (awaits_order_) return std::nullopt;
    if (std::exchange(evaluation_due_, false)) {
      evaluated_ = true;
      awaits_order_ = settings_.acts_on_evaluations();
      const BatchAssignment batch = schedule_.evaluation_batch();
      return Command{.work = Command::Work::forward, .step = step_, .batch = batch, .mean_over = batch.rows};
    }
    if (std::exchange(save_due_, false)) {
      saved_ = true;
      return Command{.step = step_, .save = SaveId{step_, settings_.save_only_model}};
    }
    const BatchAssignment batch = schedule_.training_batch(step_ + 1);
    if (rows_fed && *rows_fed < batch.rows.end) return std::nullopt;
    evaluation_due_ = evaluates_after(++step_);
    evaluated_ = false;
    saved_ = saves_after(step_);
    Command command{
        Command::Work::forward_backward, step_, schedule_.epoch_of(step_), batch, batch.rows, true};
    if (saved_) command.save = {step_, settings_.save_only_model};
    return command;
  }

 private:
  // An early last step is treated as the schedule's last would have been.
  int64_t as_scheduled(int64_t step) const { return step == last_step_ ? schedule_.steps() : step; }
  bool evaluates_after(int64_t step) const { return schedule_.evaluates_after(as_scheduled(step)); }
  bool saves_after(int64_t step) const { return schedule_.saves_after(as_scheduled(step)); }

  const Settings& settings_;
  const StepSchedule& schedule_;
  const RateSchedule rate_;
  int64_t step_;  // The last one begun. The flags below are about it.
  int64_t last_step_;
  bool evaluated_;
  bool evaluation_due_;
  bool saved_ = true;
  bool save_due_ = false;
  bool awaits_order_ = false;
};

}  // namespace troupe
