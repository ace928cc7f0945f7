// Trains on each step's rows, and evaluates and saves at the steps that the schedule names.
#pragma once

#include "actors/rank/driver.hpp"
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
        evaluation_due_(schedule.evaluates_after(step_) && !resumption.evaluated) {}

  bool has_commands_left() const override { return evaluation_due_ || step_ < schedule_.steps(); }
  double learning_rate(int64_t updates_made) const override { return rate_(updates_made); }

  std::optional<Command> next(std::optional<int64_t> rows_fed) override {
    if (std::exchange(evaluation_due_, false)) {
      const BatchAssignment batch = schedule_.evaluation_batch();
      return Command{.work = Command::Work::forward, .step = step_, .batch = batch, .mean_over = batch.rows};
    }
    const BatchAssignment batch = schedule_.training_batch(step_ + 1);
    if (rows_fed && *rows_fed < batch.rows.end) return std::nullopt;
    evaluation_due_ = schedule_.evaluates_after(++step_);
    Command command{
        Command::Work::forward_backward, step_, schedule_.epoch_of(step_), batch, batch.rows, true};
    if (schedule_.saves_after(step_)) command.save = {step_, settings_.save_only_model};
    return command;
  }

 private:
  const Settings& settings_;
  const StepSchedule& schedule_;
  const RateSchedule rate_;
  int64_t step_;  // The last step begun.
  bool evaluation_due_;
};

}  // namespace troupe
