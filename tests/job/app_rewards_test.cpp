// How an app's reward functions fail, and how long they may outlast a job.
#include <atomic>
#include <cmath>
#include <future>

#include "tests/job/scored_jobs.hpp"

namespace troupe::test {
namespace {

using testing::HasSubstr;

class AppFunctions : public ScoredJobs {
 protected:
  void start_with(const std::function<std::vector<double>()>& function, const Flags& flags = {}) {
    request_.rewards = {{"mine", [function](const RewardQuery&) { return function(); }}};
    start(flags);
  }
};

TEST_F(AppFunctions, ThatFailAreNamed) {
  const RewardQuery query = query_of({"a", "b"});
  start_with([]() -> std::vector<double> { throw std::logic_error("no judge"); });
  EXPECT_EQ(failure_of(query), "the reward function mine threw: no judge");
  start_with([] { return std::vector{1.0}; });
  EXPECT_THAT(failure_of(query), HasSubstr("mine returned 1 rewards"));
  start_with([] { return std::vector{std::nan(""), HUGE_VAL}; });
  EXPECT_THAT(failure_of(query), HasSubstr("mine returned inf at index 1"));
  request_.rewards = {{"empty"}};
  EXPECT_THAT(refusal_of({}), HasSubstr("empty has no function"));
}

TEST_F(AppFunctions, ThatHangAreLeftBehind) {
  std::promise<std::vector<double>> late;
  start_with([result = late.get_future().share()] { return result.get(); }, {{"reward_timeout", "1"}});
  EXPECT_THAT(failure_of(query_of({"a"})), HasSubstr("mine took more than 1 seconds"));
  rewards_ = {};
  late.set_value({1});
}

TEST_F(AppFunctions, ReturnBeforeAStoppedJobEnds) {
  std::promise<void> stopped;
  std::atomic<bool> has_returned = false;
  start_with([&] {
    stop_.request_stop();
    stopped.get_future().wait();
    has_returned = true;
    return std::vector{1.0};
  });
  EXPECT_THROW(score(query_of({"a"}), stop_.get_token()), JobStopped);
  stopped.set_value();
  rewards_ = {};
  EXPECT_TRUE(has_returned);
}

}  // namespace
}  // namespace troupe::test
