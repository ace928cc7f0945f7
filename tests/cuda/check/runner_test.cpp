// The limits that keep a hang from ending the GPU check. Only a command that never ends meets a short one.
#include "tests/cuda/check/runner.hpp"

#include <gmock/gmock.h>

#include "core/error.hpp"

namespace troupe::gpu_check {
namespace {

using namespace std::chrono_literals;

auto fails_with(const std::string& pattern) {
  return testing::ThrowsMessage<RunError>(testing::ContainsRegex(pattern));
}

class GpuCheckRunner : public testing::Test {
 protected:
  Runner runner_for(std::chrono::milliseconds time) {
    return {report_, Environment::of_process(), Clock::now() + time};
  }

  test::Scratch scratch_;
  Report report_{scratch_.path()};
  const test::Words hang_{"sleep", "3600"};
};

TEST_F(GpuCheckRunner, StopsAHangAndGoesOn) {
  const Runner runner = runner_for(1h);
  EXPECT_THAT([&] { runner.run(hang_, 0s); }, fails_with("sleep was stopped at its time limit"));
  EXPECT_EQ(runner.run({"echo", "next"}, 1h), "next\n");
}

TEST_F(GpuCheckRunner, LetsNothingOutlastItsStage) {
  const Runner runner = runner_for(200ms);
  EXPECT_THAT([&] { runner.run(hang_, 1h); }, fails_with("time limit|out of time"));
  EXPECT_THAT([&] { runner.run({"true"}, 1h); }, fails_with("out of time"));
}

}  // namespace
}  // namespace troupe::gpu_check
