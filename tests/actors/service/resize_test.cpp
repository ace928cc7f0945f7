#include <gmock/gmock.h>

#include "tests/actors/service/service_fixture.hpp"

namespace troupe::test {
namespace {

using Resizing = Served;

TEST_F(Resizing, AnElasticJobMakesRoomAndFollowsTheSlots) {
  serve();
  const int64_t id = submit("elastic", endless_ | Flags{{"num_processes", "2"}, {"min_processes", "1"}});
  const auto await_ranks = [&](size_t ranks) {
    const int64_t step = await(id, [&](const Json& now) { return now["ranks"].size() == ranks; })["step"];
    await(id, [&](const Json& now) { return now["step"] > step && now["slots_held"] == ranks; });
  };
  await_ranks(2);
  const int64_t urgent = submit("urgent", endless_, 1);
  await_step(urgent, 1);
  await_ranks(1);
  steer("cancel", urgent);
  await_ranks(2);
  ask("resize", {{"slots", 1}});
  await_ranks(1);
  EXPECT_EQ(status(id)["runs"], 1);

  ask("resize", {{"slots", 0}});
  await_state(id, "queued");
  EXPECT_EQ(ask("info")["service"]["slots_used"], 0);
  ask("resize", {{"slots", 2}});
  await_ranks(2);
  steer("stop", id);
  const int64_t last = await_state(id, "succeeded")["step"];
  const std::vector<Json> steps = events(id, "step", "step");
  EXPECT_EQ(steps.back(), last);
  EXPECT_EQ(std::ranges::adjacent_find(steps, std::greater_equal()), steps.end());
}

}  // namespace
}  // namespace troupe::test
