#include "tests/cuda/check/profile.hpp"

#include <gtest/gtest.h>

#include "job/output/trace_file.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

// Steps of 10 ms, of which the first is left out. Two streams overlap for one of them.
TEST(Profile, GivesAStepsTimesAndRates) {
  constexpr int64_t ms = 1'000'000;
  const Scratch scratch;
  TraceFile trace(scratch / "trace.json");
  const int64_t origin = Span::now();
  for (int64_t start = origin; start < origin + 30 * ms; start += 10 * ms) {
    trace.add(0, {{"optimizer", "prepare update", start, start + 2 * ms},
                  {"compute",
                   "matmul",
                   start + ms,
                   start + 5 * ms,
                   {"1 x 2 x 3", 2'000'000'000'000, 4'000'000'000},
                   ms / 2},
                  {"compute", "matmul", start + 6 * ms, start + 7 * ms, {"4 x 5 x 6", 0, 0}, ms / 4}});
  }
  EXPECT_TRUE(
      mentions(gpu_check::describe_profile(scratch / "trace.json", 1),
               {"takes 10.00 ms, of which the GPU is idle for 4.00; the host enqueues 3 calls in 0.75",
                "    5.00  50.0%      2      400    800     0.75  matmul\n",
                "    4.00  40.0%      1      500   1000     0.50  matmul 1 x 2 x 3\n"}));
}

}  // namespace
}  // namespace troupe::test
