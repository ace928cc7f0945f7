#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <numeric>

#include "core/cpu/cpu_stream.hpp"
#include "core/error.hpp"
#include "tests/support/refusal.hpp"

namespace troupe {
namespace {

class Streams : public testing::Test {
 protected:
  Trace trace_;
  CpuDevice device_{{.threads = 3, .trace = &trace_}};
  CpuStream first_{device_, "first"};
  CpuStream second_{device_, "second"};
};

TEST_F(Streams, TheHostRunsAheadAndAFenceHoldsBackAnotherStream) {
  std::promise<void> gate;
  int written = 0;
  int seen = 0;
  first_.enqueue("write", [&] {
    gate.get_future().wait();
    written = 7;
  });
  second_.wait(first_.record());
  second_.enqueue("read", [&] { seen = written; });
  gate.set_value();
  second_.synchronize();
  EXPECT_EQ(seen, 7);
}

TEST_F(Streams, AnErrorTravelsOnFencesAndStopsLaterWork) {
  bool ran = false;
  const Fence sound = first_.record();
  first_.enqueue("fail", [] { throw RunError("broken"); });
  second_.wait(sound);
  EXPECT_NO_THROW(second_.synchronize());
  second_.wait(first_.record());
  second_.enqueue("skipped", [&] { ran = true; });
  EXPECT_THROW(second_.synchronize(), RunError);
  EXPECT_FALSE(ran);
}

TEST_F(Streams, CopyAndZeroReachEveryByteOfALargeViewAndNoOther) {
  constexpr int64_t size = 1'000'003;
  const Buffer from = device_.allocate(Memory::host, DType::i32, size, "a test");
  const Buffer to = device_.allocate(Memory::device, DType::i32, size, "a test");
  std::iota(from.view().as<int32_t>(), from.view().as<int32_t>() + size, 1);
  first_.copy(from.view(), to.view());
  first_.zero(to.view().elements({1, size - 1}));
  first_.synchronize();
  EXPECT_EQ(std::accumulate(to.view().as<int32_t>(), to.view().as<int32_t>() + size, int64_t{0}), 1 + size);
}

TEST_F(Streams, WorkLeavesASpanOnItsOwnTrack) {
  second_.enqueue("nothing", [] {});
  second_.synchronize();
  const std::vector<Span> spans = trace_.take();
  ASSERT_EQ(spans.size(), 1);
  EXPECT_EQ(spans[0].track + "/" + spans[0].name, "second/nothing");
}

TEST_F(Streams, RunningOutOfMemoryNamesThePurpose) {
  try {
    device_.allocate(Memory::device, DType::u8, int64_t{1} << 60, "everything");
    FAIL();
  } catch (const RunError& error) {
    EXPECT_TRUE(test::mentions(error.what(), {"out of memory", "everything"}));
  }
}

TEST(ThreadPool, RunsEachIndexOnceForSeveralCallersAtOnce) {
  ThreadPool pool(4);
  std::vector<std::atomic<int>> counts(50);
  const auto caller = [&] {
    for (int loop = 0; loop < 200; ++loop)
      pool.for_each(std::ssize(counts), [&](int64_t index) { ++counts[index]; });
  };
  std::thread other(caller);
  caller();
  other.join();
  for (const std::atomic<int>& count : counts) EXPECT_EQ(count, 400);
}

TEST(ThreadPool, PassesAnErrorToTheCaller) {
  ThreadPool pool(3);
  const auto body = [](int64_t index) {
    if (index == 40) throw RunError("broken");
  };
  EXPECT_THROW(pool.for_each(100, body), RunError);
}

}  // namespace
}  // namespace troupe
