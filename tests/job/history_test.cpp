#include "job/output/history.hpp"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

TEST(History, KeepsAClassifiersScoresThroughACheckpoint) {
  const Settings settings;
  const StepSchedule schedule(settings, Mesh(settings), 8, 8);
  History first(schedule, 1, false);
  first.add(control::StepDone{.step = 1, .seconds = 1});
  first.add(control::EvaluationDone{1, 0.5, 2, {0.75, 0.625}});

  const Scratch scratch;
  History resumed(schedule, 1, false);
  ASSERT_TRUE(resumed.take_up(first.save(scratch.path(), {}), scratch.path()));
  EXPECT_TRUE(resumed.ends_with_evaluation());
  EXPECT_EQ(resumed.result({}).metrics.accuracy, 0.75);
  EXPECT_EQ(resumed.result({}).metrics.f1, 0.625);
  resumed.write(scratch.path());
  const Json entry = read_json_object(scratch / "trainer_state.json").at("log_history").back();
  EXPECT_EQ(entry.at("eval_accuracy"), 0.75);
  EXPECT_EQ(entry.at("eval_f1"), 0.625);
}

TEST(History, AveragesTheExpertsFiguresAcrossACheckpoint) {
  const Settings settings{.max_steps = 4, .logging_steps = 2};
  const StepSchedule schedule(settings, Mesh(settings), 8, 0);
  History first(schedule, 1, false);
  EXPECT_FALSE(
      first.add(control::StepDone{.step = 1, .seconds = 1, .aux_loss = 2, .expert_load = {{0, 1}, {3, 2}}}));
  const Scratch scratch;
  History resumed(schedule, 1, false);
  ASSERT_TRUE(resumed.take_up(first.save(scratch.path(), {}), scratch.path()));
  const std::optional<LoggedStep> logged =
      resumed.add(control::StepDone{.step = 2, .seconds = 1, .aux_loss = 3, .expert_load = {{0, 2}, {3, 6}}});
  EXPECT_EQ(logged.value().expert_load, (std::map<int64_t, double>{{0, 1.5}, {3, 4}}));
  const Json entry = Json::parse(resumed.entries().at(0));
  EXPECT_EQ(entry.at("aux_loss"), 2.5);
  EXPECT_EQ(entry.at("expert_load/3"), 4);
}

TEST(History, ALongLogIsOnTheDiskOnceHoweverManyCheckpointsHoldIt) {
  namespace fs = std::filesystem;
  const Settings settings{.max_steps = 8000, .save_steps = 200, .logging_steps = 1};
  const StepSchedule schedule(settings, Mesh(settings), 8, 0);
  const Scratch scratch;
  History history(schedule, 1, false);
  fs::path previous;
  std::string state;
  for (int64_t step = 1; step <= schedule.steps(); ++step) {
    history.add(control::StepDone{.step = step, .loss = 1.0 / 3, .grad_norm = 1.0 / 7, .seconds = 0.1});
    if (!schedule.saves_after(step)) continue;
    const fs::path folder = scratch / std::to_string(step);
    fs::create_directory(folder);
    state = history.save(folder, std::exchange(previous, folder));
    auto own_bytes = static_cast<int64_t>(state.size());
    for (const fs::directory_entry& file : fs::directory_iterator(folder))
      own_bytes += file.hard_link_count() == 1 ? static_cast<int64_t>(file.file_size()) : 0;
    ASSERT_LE(own_bytes, History::expected_bytes_in_checkpoint(schedule)) << step;
  }
  EXPECT_LT(History::expected_bytes_in_checkpoint(schedule), History::expected_bytes(schedule) / 8);
  History whole(schedule, 1, false);
  ASSERT_TRUE(whole.take_up(state, previous));
  EXPECT_EQ(whole.entries(), history.entries());

  write_file(previous / "log-00003.jsonl", "damaged");
  History lacking(schedule, 1, false);
  EXPECT_FALSE(lacking.take_up(state, previous));
  EXPECT_EQ(lacking.steps_done(), 8000);
  EXPECT_EQ(lacking.entries().back(), history.entries().back());
}

}  // namespace
}  // namespace troupe::test
