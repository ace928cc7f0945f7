// The stand-in refuses what a real GPU would get wrong silently, or only sometimes.
#include <nccl.h>

#include <cmath>

#include "tests/cuda/runtime/bare_gpu.hpp"
#include "tests/standin/libraries/machine.hpp"

namespace troupe::test {
namespace {

using testing::HasSubstr;

using RuntimeMisuse = BareGpu;

TEST_F(RuntimeMisuse, FreshMemoryHoldsNans) {
  float value = 0;
  cudaMemcpyAsync(&value, memory, sizeof value, cudaMemcpyDeviceToHost, stream);
  EXPECT_TRUE(std::isnan(value));
  EXPECT_EQ(standin::counts().pageable_copies, 1);
}

TEST_F(RuntimeMisuse, WorkWaitsUntilTheHostAsksForIt) {
  std::atomic<bool> ran = false;
  standin::enqueue(stream, "kernel", [&] { ran = standin::is_device_memory(memory, bytes); });
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  EXPECT_FALSE(ran);
  cudaStreamSynchronize(stream);
  EXPECT_TRUE(ran);
  EXPECT_FALSE(standin::is_device_memory(memory + 1, bytes));
}

TEST_F(RuntimeMisuse, AViolationFailsTheGpuWithItsText) {
  standin::enqueue(nullptr, "my kernel", [] {});
  EXPECT_THAT(cudaGetErrorString(cudaGetLastError()), HasSubstr("in my kernel: the default stream is used"));
  EXPECT_NE(cudaStreamSynchronize(stream), cudaSuccess);
  expect_violation("the default stream");
}

TEST_F(RuntimeMisuse, Streams) {
  cudaStream_t other = nullptr;
  cudaStreamCreateWithFlags(&other, cudaStreamDefault);
  expect_violation("would synchronise with the default stream");
  cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
  cudaStreamDestroy(other);
  cudaMemsetAsync(memory, 0, 4, other);
  expect_violation("the stream does not exist");
  cudaSetDevice(1);
  cudaMemsetAsync(memory, 0, 4, stream);
  expect_violation("belongs to GPU 0, which is not the current one");
  std::thread([&] { cudaMemsetAsync(memory, 0, 4, stream); }).join();
  expect_violation("has not called cudaSetDevice");
}

TEST_F(RuntimeMisuse, Events) {
  cudaEvent_t event = nullptr;
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  cudaStreamWaitEvent(stream, event);
  expect_violation("never been recorded");
  cudaEventRecord(event, stream);
  cudaEventSynchronize(event);
  float milliseconds = 0;
  cudaEventElapsedTime(&milliseconds, event, event);
  expect_violation("without timing");
  cudaEventDestroy(event);
}

TEST_F(RuntimeMisuse, Pointers) {
  std::array<float, 2> host{};
  cudaMemsetAsync(memory + 1, 0, bytes, stream);
  expect_violation("runs past the end");
  cudaMemsetAsync(host.data(), 0, 4, stream);
  expect_violation("pageable host memory");
  cudaMemcpyAsync(host.data(), memory, 4, cudaMemcpyHostToDevice, stream);
  expect_violation("the direction does not fit");
  cudaMemcpyAsync(memory + 1, memory, 8, cudaMemcpyDefault, stream);
  expect_violation("overlap");
  cudaFreeHost(memory);
  expect_violation("not one that the matching call gave out");

  void* foreign = nullptr;
  cudaSetDevice(1);
  cudaMalloc(&foreign, 4);
  cudaSetDevice(0);
  cudaMemcpyAsync(memory, foreign, 4, cudaMemcpyDefault, stream);
  expect_violation("the source is memory of GPU 1");
  cudaFree(foreign);
}

using RuntimeMisuseDeathTest = BareGpu;

TEST_F(RuntimeMisuseDeathTest, TheHostCannotTouchDeviceMemory) {
  if (!standin::Machine::instance().allocations.guards_device_memory())
    GTEST_SKIP() << "no protection keys here";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(*static_cast<volatile float*>(memory) = 1, "the host touched device memory");
}

TEST_F(RuntimeMisuseDeathTest, AViolationThatNobodyNoticedFailsTheProcess) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto ignore_a_violation = [&] {
    cudaMemsetAsync(memory, 0, 4, nullptr);
    std::exit(0);  // NOLINT(concurrency-mt-unsafe)
  };
  EXPECT_EXIT(ignore_a_violation(), testing::ExitedWithCode(70), "the default stream");
}

class NcclMisuse : public BareGpu {
 protected:
  void TearDown() override {
    for (ncclComm_t communicator : communicators_) ncclCommAbort(communicator);
    BareGpu::TearDown();
  }

  ncclComm_t start_joining(const ncclUniqueId& id, int size, int rank) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    EXPECT_EQ(ncclCommInitRankConfig(&communicators_.emplace_back(), size, id, rank, &config),
              ncclInProgress);
    return communicators_.back();
  }

  // The first member's side. The second is on GPU 1, and makes no calls.
  ncclComm_t join_pair() {
    const ncclUniqueId id = new_id();
    cudaSetDevice(1);
    start_joining(id, 2, 1);
    cudaSetDevice(0);
    ncclComm_t first = start_joining(id, 2, 0);
    EXPECT_EQ(settle(first), ncclSuccess);
    return first;
  }

  static ncclUniqueId new_id() {
    ncclUniqueId id{};
    ncclGetUniqueId(&id);
    return id;
  }

  static ncclResult_t settle(ncclComm_t communicator) {
    ncclResult_t state = ncclInProgress;
    while (state == ncclInProgress) ncclCommGetAsyncError(communicator, &state);
    return state;
  }

  static ncclResult_t sum(ncclComm_t communicator, cudaStream_t on, void* data) {
    return ncclAllReduce(data, data, 1, ncclFloat32, ncclSum, communicator, on);
  }

 private:
  std::vector<ncclComm_t> communicators_;
};

TEST_F(NcclMisuse, UsingACommunicatorThatIsStillJoining) {
  sum(start_joining(new_id(), 1, 0), stream, memory);
  expect_violation("the communicator is still ncclInProgress");
}

TEST_F(NcclMisuse, UsingTheStreamBeforeTheCallIsPolled) {
  EXPECT_EQ(sum(join_pair(), stream, memory), ncclInProgress);
  cudaMemsetAsync(memory, 0, 4, stream);
  expect_violation("an NCCL call on it is still ncclInProgress");
}

TEST_F(NcclMisuse, PassingTheTurnBeforeTheCallIsPolled) {
  ncclComm_t first = join_pair();
  ncclComm_t second = join_pair();
  sum(first, stream, memory);
  sum(second, second_stream, memory + 1);
  expect_violation("another communicator is still ncclInProgress");
}

TEST_F(NcclMisuse, OverlappingCommunicatorsWithoutImplicitOrder) {
  set_variable("NCCL_LAUNCH_ORDER_IMPLICIT", nullptr);
  ncclComm_t first = join_pair();
  ncclComm_t second = join_pair();
  sum(first, stream, memory);
  settle(first);
  sum(second, second_stream, memory + 1);
  settle(second);
  cudaStreamSynchronize(second_stream);
  expect_violation("needs NCCL_LAUNCH_ORDER_IMPLICIT=1");
}

TEST_F(NcclMisuse, Buffers) {
  ncclComm_t communicator = join_pair();
  float host = 0;
  sum(communicator, stream, &host);
  expect_violation("the send buffer is not device memory");
  sum(communicator, stream, reinterpret_cast<char*>(memory) + 2);
  expect_violation("not aligned to 4 bytes");
  ncclAllGather(memory, memory, bytes / 4, ncclFloat32, communicator, stream);
  expect_violation("the receive buffer, of 8192 bytes, runs past the end");
  ncclAllGather(memory + 4, memory, 4, ncclFloat32, communicator, stream);
  expect_violation("not as an in-place call's must");
}

TEST_F(NcclMisuse, TwoMembersOnOneGpuNeedTheirOwnHostIds) {
  const ncclUniqueId refused = new_id();
  start_joining(refused, 2, 0);
  EXPECT_EQ(settle(start_joining(refused, 2, 1)), ncclInvalidUsage);
  const ncclUniqueId accepted = new_id();
  start_joining(accepted, 2, 0);
  set_variable("NCCL_HOSTID", "second");
  EXPECT_EQ(settle(start_joining(accepted, 2, 1)), ncclSuccess);
}

}  // namespace
}  // namespace troupe::test
