// What holds for the CPU back end alone.
#include <hwy/targets.h>

#include <cmath>
#include <set>

#include "core/cpu/cpu_device.hpp"
#include "kernels/cpu/cpu_kernels.hpp"
#include "kernels/cpu/tasks.hpp"
#include "kernels/work_size.hpp"
#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

// Each vector width sums in its own order, so equal bits would mean that some target never ran.
TEST(CpuKernels, RunEveryCompiledTargetThatTheProcessorHas) {
  std::set<Values> results;
  for_each_backend([&](const Backend& backend) {
    Workbench bench(&backend);
    const View output = bench.output(40, 999);
    bench.launch(
        kernel::RmsNorm{.input = bench.random(40, 999), .weight = bench.random(1, 999), .output = output});
    results.insert(bench.read(output));
  });
  EXPECT_GE(results.size(), hwy::SupportedAndGeneratedTargets().size());
}

// The output and the three gradients, for operands that are exact in every type. Backward is given an output
// of that kind too, so that the types differ in nothing but the last rounding.
std::vector<Values> attention_results(const Backend& backend, DType dtype) {
  constexpr int64_t tokens = 300;
  Workbench bench(&backend, 1, dtype);
  const auto exact = [&](int64_t cols) {
    Values values = bench.draw(tokens * cols, 64);
    for (double& value : values) value = std::round(value) / 64;
    return bench.matrix(tokens, cols, values);
  };
  const kernel::Attention forward{
      {bench.indices({0, tokens}), 20, 2}, exact(40), exact(20), exact(20), bench.output(tokens, 40),
      bench.output(tokens, 2, DType::f32)};
  kernel::AttentionBackward backward{forward,
                                     exact(40),
                                     bench.output(tokens, 40),
                                     bench.output(tokens, 20),
                                     bench.output(tokens, 20),
                                     bench.scratch(tokens, 2)};
  backward.forward.output = exact(40);
  bench.launch(forward);
  bench.launch(backward);
  return {bench.read(forward.output), bench.read(backward.query_gradient), bench.read(backward.key_gradient),
          bench.read(backward.value_gradient)};
}

// The shared cases allow what tensor cores round on the way, and would miss a sum rounded by each task.
TEST(CpuKernels, RoundAttentionOnlyAsTheyStoreIt) {
  for_each_backend([](const Backend& backend) {
    for (const DType dtype : half_types) {
      std::vector<Values> expected = attention_results(backend, DType::f32);
      for (Values& values : expected)
        for (double& value : values) value = rounded(value, dtype);
      EXPECT_TRUE(attention_results(backend, dtype) == expected) << name_of(dtype);
    }
  });
}

TEST(CpuKernels, AppearInATraceUnderTheirNames) {
  Trace trace;
  CpuDevice device({.trace = &trace});
  const auto stream = device.make_stream("compute");
  CpuKernels().launch(*stream, kernel::Gate{});
  stream->synchronize();
  const std::vector<Span> spans = trace.take();
  ASSERT_EQ(spans.size(), 1);
  EXPECT_EQ(spans[0].name, kernel::Gate::name);
}

TEST(CpuKernelsDeathTest, RefuseOperandsThatDoNotFitTogether) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto launch = [] {
    CpuDevice device({.threads = 1});
    const auto stream = device.make_stream("compute");
    float values[5] = {};
    CpuKernels().launch(*stream, kernel::Gate{.gate = View::vector(values, DType::f32, 3),
                                              .up = View::vector(values, DType::f32, 3),
                                              .output = View::vector(values + 3, DType::f32, 2)});
    stream->synchronize();
  };
  EXPECT_DEATH(launch(), "call.gate, call.up, call.output");
}

#if defined(__x86_64__) || defined(__aarch64__)
TEST(CpuTasks, FlushDenormalsOnlyWhileTheyRun) {
  const auto halved = [] {
    const volatile float smallest = std::numeric_limits<float>::min();
    return smallest / 2;
  };
  ThreadPool pool(2);
  cpu::for_each_task(pool, 8, [&](int64_t /*task*/) { EXPECT_EQ(halved(), 0); });
  EXPECT_GT(halved(), 0);
}
#endif

TEST(CpuTasks, StopWaitingForOneThatFailed) {
  ThreadPool pool(2);
  cpu::Progress first;
  const auto body = [&](int64_t task) {
    if (task == 1) return first.await(5);
    const cpu::Progress::Scope scope(first);
    throw std::bad_alloc();
  };
  EXPECT_THROW(cpu::for_each_task(pool, 2, body), std::bad_alloc);
}

TEST(Attention, CountsTheWorkOfAWindowToBothSides) {
  const View heads = View::matrix(nullptr, DType::f32, 6, 8);
  kernel::Attention call{
      {.offsets = View::matrix(nullptr, DType::i32, 2, 1), .head_size = 8, .causal = false},
      heads,
      heads,
      heads,
      heads};
  EXPECT_EQ(kernel::size_of_work(call).flops, 4 * 8 * 6 * 6);
  call.pattern.window = 3;
  EXPECT_EQ(kernel::size_of_work(call).flops, 4 * 8 * (3 + 4 + 5 + 5 + 4 + 3));
}

}  // namespace
}  // namespace troupe::test
