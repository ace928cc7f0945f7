// The shim must expose the mistakes that it is there to find.
#include "tests/standin/shim/shim.hpp"

#include <gmock/gmock.h>

#include <array>

#include "core/error.hpp"

namespace troupe::test {
namespace {

constexpr int threads = 64;
constexpr unsigned blocks = 16;

void run(const std::function<void()>& kernel, int count = threads) {
  shim::run_grid({"a test", nullptr, blocks, count, threads * sizeof(float)}, kernel);
}

float* shared() { return static_cast<float*>(shim::shared_memory()); }

auto fails_with(const std::string& text) {
  return testing::ThrowsMessage<RunError>(testing::HasSubstr(text));
}

// The blocks in which one thread failed to see another's write.
int stale_reads(unsigned writer, unsigned reader, bool barrier) {
  int count = 0;
  run([&] {
    if (threadIdx.x == writer) shared()[0] = 1;
    if (barrier) __syncthreads();
    if (threadIdx.x == reader && std::isnan(shared()[0])) ++count;
  });
  return count;
}

TEST(Shim, ExposesAMissingBarrierInEitherDirection) {
  for (const auto [writer, reader] : {std::array{0U, 63U}, {63U, 0U}, {0U, 1U}, {1U, 0U}}) {
    EXPECT_EQ(stale_reads(writer, reader, true), 0);
    EXPECT_GT(stale_reads(writer, reader, false), 0);
  }
}

TEST(Shim, ExchangesValuesWithinAWarp) {
  run([] { EXPECT_EQ(__shfl_xor_sync(~0U, 0.5 + threadIdx.x, 5), 0.5 + (threadIdx.x ^ 5)); });
}

TEST(Shim, RefusesThreadsThatDisagreeAndThenGoesOn) {
  const auto skipped_barrier = [] {
    if (threadIdx.x < 32) __syncthreads();
  };
  const auto two_barriers = [] {
    if (threadIdx.x == 7) return __syncthreads();
    __syncthreads();
  };
  const auto shuffle = [] {
    if (threadIdx.x != 40) __shfl_xor_sync(~0U, 1, 1);
  };
  EXPECT_THAT([&] { run(skipped_barrier); }, fails_with("thread 32 has ended"));
  EXPECT_THAT([&] { run(two_barriers); }, fails_with("thread 7 is at the barrier"));
  EXPECT_THAT([&] { run(shuffle); }, fails_with("thread 40 has ended"));
  EXPECT_THAT([&] { run(shuffle, 20); }, fails_with("without its whole warp"));
  EXPECT_EQ(stale_reads(0, 63, true), 0);
}

TEST(Shim, DeliversAnAsynchronousCopyOnlyAtItsWait) {
  alignas(16) static constexpr std::array<float, 4> source{1, 2, 3, 4};
  run(
      [] {
        shared()[0] = shared()[3] = 7;
        shim::cp_async<16>(0, source.data(), 8);
        EXPECT_TRUE(std::isnan(shared()[0]));
        shim::cp_async_wait_all();
        EXPECT_THAT(std::vector(shared(), shared() + 4), testing::ElementsAre(1, 2, 0, 0));
      },
      1);
  EXPECT_THAT([] { run([] { shim::cp_async<16>(0, source.data(), 16); }); }, fails_with("without waiting"));
  EXPECT_THAT([] { run([] { shim::cp_async<16>(0, &source[1], 4); }); }, fails_with("misaligned"));
  EXPECT_THAT([] { run([] { shim::cp_async<16>(threads * sizeof(float), source.data(), 0); }); },
              fails_with("out of range"));
  EXPECT_THAT([] { run([] { shim::st_global_v4(shared(), {}); }); }, fails_with("lies in shared memory"));
}

TEST(Shim, RefusesALaunchBeyondTheLimits) {
  for (const shim::Launch& launch : {shim::Launch{.blocks = 0, .threads = 1},
                                     {.blocks = 1U << 31, .threads = 1},
                                     {.blocks = 1, .threads = 1025},
                                     {.blocks = 1, .threads = 1, .shared_bytes = (227 << 10) + 1}})
    EXPECT_NE(shim::launch(launch, nullptr, [] {}), cudaSuccess);
}

TEST(ShimDeathTest, LetsTheSanitizersSeeOverrunsAndMisalignedVectors) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(run([] { shared()[threadIdx.x + 1] = 0; }), "heap-buffer-overflow");
  EXPECT_DEATH(run([] { *reinterpret_cast<float4*>(shared() + 2) = {}; }), "misaligned");
}

}  // namespace
}  // namespace troupe::test
