#include "core/kernel_watch.hpp"

#include <gtest/gtest.h>

#include "core/cpu/cpu_stream.hpp"

namespace troupe::test {
namespace {

using Knowledge = KernelWatch::Knowledge;

TEST(KernelWatch, CountsOnlyTheBeatsInWhichAGpusKernelWasSeen) {
  KernelWatch watch;
  const auto see = [&](int64_t number) {
    watch.note_running("compute", number, "matmul", Knowledge::seen_now);
    return watch.beat()->seconds;
  };
  EXPECT_EQ(see(7), 0);
  EXPECT_EQ(see(7), 0.5);
  EXPECT_FALSE(watch.beat());
  EXPECT_EQ(see(7), 1);
  EXPECT_EQ(see(8), 0);
}

TEST(KernelWatch, FollowsTheCpusKernelsFromStartToEnd) {
  KernelWatch watch;
  CpuDevice device({.watch = &watch});
  CpuStream stream(device, "compute");
  std::optional<RunningKernel> seen;
  for (const char* name : {"rope", "attention"}) {
    stream.enqueue_kernel(name, {}, [&] {
      watch.beat();
      seen = watch.beat();
    });
  }
  stream.synchronize();
  EXPECT_EQ(seen->what, "attention on the compute stream");
  EXPECT_EQ(seen->seconds, 0.5);
  EXPECT_FALSE(watch.beat());
}

TEST(KernelWatch, TimesOnlyAFewKernelsInABeatAndSpreadsThemOverIt) {
  KernelWatch watch;
  const auto picks_among = [&](int launches) {
    int picks = 0;
    for (int launch = 0; launch < launches; ++launch) picks += watch.picks_for_timing() ? 1 : 0;
    return picks;
  };
  EXPECT_EQ(picks_among(3), 3);
  EXPECT_EQ(picks_among(100'000), 29);
  watch.beat();
  for (int half = 0; half < 2; ++half) {
    const int picks = picks_among(50'000);
    EXPECT_TRUE(picks > 2 && picks < 16) << picks;
  }
  for (int call = 0; call < 1000; ++call) watch.note_time({});
  EXPECT_EQ(watch.take_times().size(), 256);
  EXPECT_TRUE(watch.take_times().empty());
}

}  // namespace
}  // namespace troupe::test
