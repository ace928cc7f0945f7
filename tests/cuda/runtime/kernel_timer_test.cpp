#include "comm/cuda_entry.hpp"
#include "tests/cuda/runtime/fixture.hpp"

namespace troupe::test {
namespace {

using KernelTimer = OnStandin;

TEST_F(KernelTimer, TimesMatmulsWithoutWaitingForTheGpu) {
  KernelWatch watch;
  const auto backend = troupe_cuda_entry()->open({.watch = &watch});
  const Buffer memory = backend->device().allocate(Memory::device, DType::f32, 3 * 64, "a test");
  const auto matmul_of = [&](int64_t tokens) {
    const View all = memory.view().reshaped(24, 8);
    return kernel::Matmul{
        .a = all.row_range({0, tokens}), .b = all.row_range({8, 16}), .c = all.row_range({16, 16 + tokens})};
  };
  auto stream = backend->device().make_stream("compute");
  for (const int64_t tokens : {8, 4}) backend->kernels().prepare(*stream, matmul_of(tokens));

  const standin::Counts before = standin::counts();
  for (const int64_t tokens : {8, 4}) backend->kernels().launch(*stream, matmul_of(tokens));
  stream.reset();
  const standin::Counts after = standin::counts();
  EXPECT_EQ(after.event_synchronizations, before.event_synchronizations);
  EXPECT_EQ(after.stream_synchronizations, before.stream_synchronizations);

  const std::vector<KernelTime> times = watch.take_times();
  ASSERT_EQ(times.size(), 2U);
  EXPECT_EQ(times[0].kind, times[1].kind);
  EXPECT_EQ(times[0].work, 2 * times[1].work);
  EXPECT_GT(times[0].seconds, 0);
}

}  // namespace
}  // namespace troupe::test
