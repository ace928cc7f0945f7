// Ranks carry out commands in any order that makes sense, and not only in a schedule's.
#include <deque>

#include "tests/harness/thread_job.hpp"

namespace troupe::test {
namespace {

// It takes each step apart, and evaluates before its backward passes, between them and after the save.
class PiecemealDriver final : public Driver {
 public:
  static constexpr double rate = 0.01;

  explicit PiecemealDriver(const StepSchedule& schedule) {
    using Work = Command::Work;
    const BatchAssignment held_out = schedule.evaluation_batch();
    for (int64_t step = 1; step <= schedule.steps(); ++step) {
      const BatchAssignment batch = schedule.training_batch(step);
      const int64_t cut = batch.rows.begin + batch.micro_batch_size * batch.ranks;
      for (const Range rows : {Range{batch.rows.begin, cut}, Range{cut, batch.rows.end}}) {
        commands_.push_back({Work::forward, step - 1, 0, held_out, held_out.rows});
        const BatchAssignment part{rows.within(batch.rows), batch.micro_batch_size, batch.ranks};
        if (!part.rows.empty())
          commands_.push_back({Work::forward_backward, step, schedule.epoch_of(step), part, batch.rows});
      }
      commands_.push_back({.step = step, .updates = true});
      commands_.push_back({.step = step, .save = SaveId{step}});
    }
    commands_.push_back({Work::forward, schedule.steps(), 0, held_out, held_out.rows});
  }

  bool has_commands_left() const override { return !commands_.empty(); }
  double learning_rate(int64_t /*updates_made*/) const override { return rate; }

  std::optional<Command> next(std::optional<int64_t> /*rows_fed*/) override {
    Command command = commands_.front();
    commands_.pop_front();
    return command;
  }

 private:
  std::deque<Command> commands_;
};

std::vector<uint64_t> saved_checksums(const Trained& trained) {
  std::vector<uint64_t> checksums;
  for (const control::Saved& saved : trained.saves) {
    for (const SavedPiece& piece : saved.pieces) checksums.push_back(piece.checksum);
  }
  return checksums;
}

TEST(Driver, SeparateCommandsGiveTheBitsOfWholeStepsInEveryLayout) {
  const Scratch scratch;
  const Flags job = holding_out(fixture_job("qwen3"), scratch) |
                    Flags{{"max_steps", "2"},
                          {"learning_rate", std::to_string(PiecemealDriver::rate)},
                          {"lr_scheduler_type", "constant"},
                          {"eval_strategy", "steps"},
                          {"eval_steps", "1"},
                          {"save_strategy", "steps"},
                          {"save_steps", "1"}};
  uint64_t seed = 0;
  for (const Flags& layout : mixed_layouts()) {
    SCOPED_TRACE(testing::PrintToString(layout));
    const Trained whole = train(job | layout);
    const Trained pieces = train(
        job | layout, {.delay_seed = ++seed,
                       .make_driver = [](const StepSchedule& schedule, const control::Resumption& /*from*/) {
                         return std::make_unique<PiecemealDriver>(schedule);
                       }});
    EXPECT_TRUE(pieces.weights == whole.weights);
    ASSERT_EQ(pieces.saves.size(), 2);
    EXPECT_EQ(saved_checksums(pieces), saved_checksums(whole));
    ASSERT_EQ(pieces.steps.size(), 2);
    ASSERT_EQ(pieces.evaluations.size(), 5);
    for (size_t step = 0; step < 2; ++step) {
      EXPECT_NEAR(pieces.steps[step].loss, whole.steps[step].loss, 1e-12);
      EXPECT_EQ(pieces.steps[step].grad_norm, whole.steps[step].grad_norm);
      EXPECT_EQ(pieces.steps[step].tokens, whole.steps[step].tokens);
      EXPECT_EQ(pieces.evaluations[2 * step + 1].loss, pieces.evaluations[2 * step].loss);
      EXPECT_EQ(pieces.evaluations[2 * step + 2].loss, whole.evaluations[step].loss);
    }
  }
}

}  // namespace
}  // namespace troupe::test
