// Has a classifier go through the held-out rows once, with one micro-batch of each data rank in a command.
#pragma once

#include "actors/rank/drivers/driver.hpp"

namespace troupe {

class PredictionDriver final : public Driver {
 public:
  explicit PredictionDriver(const StepSchedule& schedule) : left_(schedule.evaluation_batch()) {}

  bool has_commands_left() const override { return !left_.rows.empty(); }
  double learning_rate(int64_t /*updates_made*/) const override { return 0; }

  std::optional<Command> next(std::optional<int64_t> /*rows_fed*/) override {
    BatchAssignment batch = left_;
    batch.rows.end = std::min(batch.rows.end, batch.rows.begin + batch.micro_batch_size * batch.ranks);
    left_.rows.begin = batch.rows.end;
    return Command{.work = Command::Work::forward, .batch = batch, .mean_over = batch.rows};
  }

 private:
  BatchAssignment left_;
};

}  // namespace troupe
