#include "actors/service/history.hpp"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

TEST(History, KeepsAClassifiersScoresThroughACheckpoint) {
  const Settings settings;
  const Timetable timetable(settings, Mesh(settings), 8, 8);
  History first(timetable, 1, false, "");
  first.add(control::StepDone{.step = 1, .seconds = 1});
  first.add(control::EvaluationDone{1, 0.5, 2, 0.75, 0.625});

  const History resumed(timetable, 1, false, first.state());
  EXPECT_TRUE(resumed.ends_with_evaluation());
  EXPECT_EQ(resumed.result({}).eval_accuracy, 0.75);
  EXPECT_EQ(resumed.result({}).eval_f1, 0.625);
  const Scratch scratch;
  resumed.write(scratch.path());
  const Json entry = read_json_object(scratch / "trainer_state.json").at("log_history").back();
  EXPECT_EQ(entry.at("eval_accuracy"), 0.75);
  EXPECT_EQ(entry.at("eval_f1"), 0.625);
}

}  // namespace
}  // namespace troupe::test
