// A driver whose steps and evaluations come when SupervisedDriver's do, and take several commands each. A
// command may depend on the results of those before it.
#pragma once

#include <deque>

#include "actors/rank/drivers/driver_context.hpp"
#include "actors/rank/drivers/supervised_driver.hpp"

namespace troupe {

class StagedDriver : public Driver {
 public:
  explicit StagedDriver(DriverContext context)
      : context_(std::move(context)),
        timetable_(std::in_place, context_.settings, context_.schedule, context_.assignment.resumption) {}

  bool has_commands_left() const final { return is_preparing() || task_ || timetable_->has_commands_left(); }
  double learning_rate(int64_t updates_made) const final { return timetable_->learning_rate(updates_made); }
  bool awaits_order() const final { return !task_ && timetable_->awaits_order(); }

  using Driver::obey;
  void obey(control::AfterEvaluation order) final { timetable_->obey(order); }

  // A task counts as begun only with its first command, since only commands are the same on all ranks.
  void end_after_this_step() final {
    if (before_task_) {
      timetable_.emplace(*before_task_);
      before_task_.reset();
      task_.reset();
    }
    timetable_->end_after_this_step();
  }

  std::optional<Command> next(std::optional<int64_t> /*rows_fed*/) final {
    if (is_preparing()) return begin(prepare());
    if (!task_) {
      before_task_.emplace(*timetable_);
      task_ = timetable_->next(std::nullopt);
      if (!task_ || !task_->has_pass()) {
        before_task_.reset();
        return std::exchange(task_, std::nullopt);
      }
    }
    return begin(task_->evaluates() ? evaluate(*task_) : train(*task_));
  }

  std::optional<Figures> hear(std::span<const double> results) final {
    const Listener listener = std::move(listeners_.front());
    listeners_.pop_front();
    return listener(results);
  }

 protected:
  using Listener = std::function<std::optional<Figures>(std::span<const double> results)>;

  struct Stage {
    Command command;
    Listener listener;
    bool ends_task = false;
  };

  // Each returns the next stage, or nothing while that depends on a result or an order.
  virtual std::optional<Stage> train(const Command& step) = 0;
  virtual std::optional<Stage> evaluate(const Command& evaluation) = 0;

  // Work that comes before the first task.
  virtual bool is_preparing() const { return false; }
  virtual std::optional<Stage> prepare() { return std::nullopt; }

  DriverContext& context() { return context_; }
  const DriverContext& context() const { return context_; }

 private:
  std::optional<Command> begin(std::optional<Stage> stage) {
    if (!stage) return std::nullopt;
    before_task_.reset();
    if (stage->ends_task) task_.reset();
    listeners_.push_back(std::move(stage->listener));
    return std::move(stage->command);
  }

  DriverContext context_;
  std::optional<SupervisedDriver> timetable_;
  std::optional<SupervisedDriver> before_task_;  // Until the task's first command.
  std::optional<Command> task_;
  std::deque<Listener> listeners_;  // Of the commands in flight.
};

}  // namespace troupe
