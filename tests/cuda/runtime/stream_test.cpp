// Buffers, streams, fences and spans of the CUDA device layer.
#include <numeric>

#include "core/cuda/cuda_stream.hpp"
#include "core/error.hpp"
#include "tests/cuda/runtime/fixture.hpp"

namespace troupe::test {
namespace {

using cuda::CudaDevice;
using cuda::CudaStream;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

using CudaStreams = OnStandin;

// What one stream reads of another's write.
double handed_over(uint64_t seed, bool wait) {
  standin::reset({.seed = seed});
  CudaDevice device(1);
  const Buffer memory = device.allocate(Memory::device, DType::f32, 1, "a test");
  const auto producer = device.make_stream("producer");
  const auto consumer = device.make_stream("consumer");
  launch(*producer, "write", [&] { *memory.view().as<float>() = 7; });
  if (wait) consumer->wait(producer->record());
  return download(device, *consumer, memory.view())[0];
}

TEST_F(CudaStreams, AFenceOrdersTwoStreamsForEverySeed) {
  for (uint64_t seed = 0; seed < seeds; ++seed) EXPECT_EQ(handed_over(seed, true), 7) << seed;
}

TEST_F(CudaStreams, AMissingWaitShowsForSomeSeedsAndNotForOthers) {
  Numbers results;
  for (uint64_t seed = 0; seed < seeds; ++seed) results.push_back(handed_over(seed, false));
  EXPECT_THAT(results, AllOf(testing::Contains(0), testing::Contains(7)));
}

TEST_F(CudaStreams, BuffersAreZeroedAndAligned) {
  CudaDevice device(0);
  const auto stream = device.make_stream("test");
  for (const Memory memory : {Memory::device, Memory::host}) {
    for (const int64_t size : {0, 1, 1000}) {
      const Buffer buffer = device.allocate(memory, DType::f32, size, "a test");
      const View view = buffer.view();
      EXPECT_TRUE(view.present());
      EXPECT_EQ(reinterpret_cast<uintptr_t>(view.data) % buffer_alignment, 0U);
      EXPECT_EQ(standin::is_pinned_memory(view.data, view.bytes()), memory == Memory::host);
      EXPECT_EQ(download(device, *stream, view), Numbers(size));
    }
  }
  EXPECT_EQ(standin::counts().frees, standin::counts().allocations);
}

TEST_F(CudaStreams, CopiesAndZeroesPartsOfBuffers) {
  CudaDevice device(0);
  const Buffer buffer = device.allocate(Memory::device, DType::bf16, 6, "a test");
  const View all = buffer.view();
  const auto stream = device.make_stream("test");
  upload(device, *stream, {1, 2, 3, 4, 5, 6}, all);
  stream->copy(all.elements({0, 2}), all.elements({3, 5}));
  stream->copy(all, all);
  stream->zero(all.elements({1, 3}));
  stream->zero(all.elements({6, 6}));
  EXPECT_THAT(download(device, *stream, all), ElementsAre(1, 0, 0, 1, 2, 6));
}

TEST_F(CudaStreams, RunningOutOfMemoryNamesThePurposeAndLeavesTheGpuUsable) {
  standin::reset({.memory = 8 << 20});
  CudaDevice device(2);
  const Buffer held = device.allocate(Memory::device, DType::u8, 3 << 20, "weights");
  EXPECT_THAT(
      [&] { device.allocate(Memory::device, DType::u8, 6 << 20, "activations"); },
      ThrowsMessage<RunError>(HasSubstr("6 MiB for activations on GPU 2, which has 5 of 8 MiB free")));
  const auto stream = device.make_stream("test");
  launch(*stream, "nothing", [] {});
  stream->synchronize();
}

TEST_F(CudaStreams, GroupStreamsShareAHigherPriority) {
  CudaDevice device(0);
  const auto priority_of = [&](const char* name) {
    const auto stream = device.make_stream(name);
    int priority = 0;
    EXPECT_EQ(cudaStreamGetPriority(CudaStream::from(*stream).handle(), &priority), cudaSuccess);
    return priority;
  };
  EXPECT_EQ(priority_of("tensor group"), priority_of("data group"));
  EXPECT_LT(priority_of("tensor group"), priority_of("compute"));
}

TEST_F(CudaStreams, CallbacksFollowTheirWorkInOrderAndEndBeforeTheStreamDoes) {
  CudaDevice device(0);
  std::atomic<int> finished = 0;
  std::vector<int> order;
  auto stream = device.make_stream("test");
  for (int index = 0; index < 200; ++index) {
    launch(*stream, "count", [&] { ++finished; });
    stream->notify(stream->record(), [&, index](const std::exception_ptr& error) {
      EXPECT_FALSE(error);
      EXPECT_GT(finished, index);
      order.push_back(index);
    });
  }
  stream.reset();
  std::vector<int> expected(200);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(order, expected);
}

TEST_F(CudaStreams, AFenceOutlivesItsStream) {
  CudaDevice device(0);
  const Fence fence = device.make_stream("brief")->record();
  const auto stream = device.make_stream("test");
  stream->wait(fence);
  EXPECT_EQ(error_on(*stream, fence), "");
  stream->synchronize();
}

TEST_F(CudaStreams, EveryCallWorksFromANewThread) {
  CudaDevice device(3);
  const auto elsewhere = [](auto action) { return std::async(std::launch::async, action).get(); };
  Buffer memory = elsewhere([&] { return device.allocate(Memory::device, DType::f32, 2, "a test"); });
  const View view = memory.view();
  auto stream = elsewhere([&] { return device.make_stream("test"); });
  elsewhere([&] { stream->zero(view); });
  elsewhere([&] { launch(*stream, "write", [view] { *view.as<float>() = 5; }); });
  const Fence fence = elsewhere([&] { return stream->record(); });
  elsewhere([&] { stream->wait(fence); });
  elsewhere([&] { stream->copy(view.elements({0, 1}), view.elements({1, 2})); });
  EXPECT_THAT(download(device, *stream, view), Each(5));
  elsewhere([&] { stream.reset(); });
  elsewhere([&] { memory = {}; });
}

TEST_F(CudaStreams, AStepNeitherAllocatesNorWaitsInTheRuntime) {
  Trace trace;
  CudaDevice device(0, {&trace});
  const Buffer host = device.allocate(Memory::host, DType::f32, 4, "a test");
  const Buffer memory = device.allocate(Memory::device, DType::f32, 4, "a test");
  const auto first = device.make_stream("first");
  const auto second = device.make_stream("second");
  standin::Counts expected = standin::counts();
  for (int step = 0; step < 5; ++step) {
    first->copy(host.view(), memory.view());
    second->wait(first->record());
    launch(*second, "nothing", [] {});
    second->zero(memory.view());
    second->synchronize();
  }
  expected.kernel_launches += 5;
  EXPECT_EQ(standin::counts(), expected);
}

TEST_F(CudaStreams, AFaultReachesFencesWhoseEventsNeverFire) {
  CudaDevice device(0);
  const Buffer memory = device.allocate(Memory::device, DType::f32, 1, "a test");
  const auto faulty = device.make_stream("faulty");
  const auto waiter = device.make_stream("waiter");
  const Fence before = faulty->record();
  EXPECT_EQ(error_on(*faulty, before), "");
  launch(*faulty, "bad kernel", [] { standin::fail_context("an illegal address"); });
  const Fence after = faulty->record();
  waiter->wait(after);

  const auto tells_why = AllOf(HasSubstr("failed"), HasSubstr("an illegal address"));
  EXPECT_THAT(error_on(*waiter, waiter->record()), tells_why);
  EXPECT_THAT(error_on(*faulty, after), tells_why);
  EXPECT_EQ(error_on(*faulty, before), "");
  waiter->zero(memory.view());
  EXPECT_THAT([&] { waiter->synchronize(); }, ThrowsMessage<RunError>(tells_why));
  EXPECT_THAT([&] { launch(*waiter, "next kernel", [] {}); }, ThrowsMessage<RunError>(tells_why));
}

TEST_F(CudaStreams, AFailureReachesOnlyWhatComesAfterIt) {
  CudaDevice device(0);
  const auto source = device.make_stream("source");
  const auto early = device.make_stream("early");
  const auto late = device.make_stream("late");
  const auto indirect = device.make_stream("indirect");
  early->wait(source->record());
  CudaStream::from(*source).fail(std::make_exception_ptr(RunError("broken")));
  const Fence before = late->record();
  late->wait(source->record());
  indirect->wait(late->record());
  EXPECT_EQ(error_on(*indirect, indirect->record()), "broken");
  EXPECT_EQ(error_on(*late, before), "");
  EXPECT_EQ(error_on(*early, early->record()), "");
}

TEST_F(CudaStreams, SpansLieOnTheHostsClockInTheOrderOfTheWork) {
  Trace trace;
  CudaDevice device(0, {&trace});
  const Buffer memory = device.allocate(Memory::device, DType::f32, 4, "a test");
  const auto stream = device.make_stream("compute");
  const int64_t start = Span::now();
  stream->zero(memory.view());
  launch(*stream, "slow kernel", [] { std::this_thread::sleep_for(std::chrono::milliseconds(1)); });
  stream->synchronize();
  const int64_t end = Span::now();

  const std::vector<Span> spans = trace.take();
  ASSERT_EQ(spans.size(), 2U);
  EXPECT_THAT(spans, Each(testing::Field(&Span::track, "compute")));
  EXPECT_EQ(spans[0].name, "zero");
  EXPECT_EQ(spans[1].name, "slow kernel");
  const std::array times{start, spans[0].begin, spans[0].end, spans[1].begin, spans[1].end, end};
  EXPECT_TRUE(std::is_sorted(times.begin(), times.end())) << testing::PrintToString(times);
}

}  // namespace
}  // namespace troupe::test
