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

}  // namespace
}  // namespace troupe::test
