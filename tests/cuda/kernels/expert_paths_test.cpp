// What only the stand-in can show of the experts' kernels: which path runs, and what a launch asks of the
// driver.
#include <gmock/gmock.h>

#include "core/cuda/cuda_device.hpp"
#include "kernels/cuda/cuda_kernels.hpp"
#include "tests/kernels/checks.hpp"
#include "tests/standin/libraries/standin.hpp"
#include "tests/standin/shim/instructions.hpp"

namespace troupe::test {
namespace {

class ExpertPaths : public testing::Test {
 protected:
  struct Outcome {
    Values result;
    int64_t slow_calls = 0;
    std::vector<std::string> warnings;
  };

  enum class Form { plain, transposed, weight_gradient };

  void TearDown() override { standin::reset(); }

  // The operands have room for `rows` slots, of which three are in use.
  static Outcome multiply(const standin::Options& machine, Form form, DType dtype, int64_t rows,
                          int64_t width) {
    standin::reset(machine);
    Outcome outcome;
    cuda::CudaDevice device(0);
    const auto kernels = cuda::make_kernels(
        device, 0, {.warn = [&](const std::string& warning) { outcome.warnings.push_back(warning); }});
    const Backend backend{"CUDA", device, *kernels};
    Workbench bench(&backend, 1, dtype);
    bench.act_as_a_job();
    const View offsets = bench.indices({0, 3});
    const kernel::SlotRows input{bench.random(4, width), bench.random_indices(rows, {0, 4})};
    const bool is_gradient = form == Form::weight_gradient;
    const View result = is_gradient ? bench.output(width, width, DType::f32) : bench.output(rows, width);
    if (is_gradient) {
      bench.launch(kernel::GroupedWeightGradient{offsets, rows, input, input, result});
    } else {
      bench.launch(kernel::GroupedMatmul{offsets, input, bench.random(width, width), form == Form::transposed,
                                         result});
    }
    outcome.result = bench.read(result.row_range({0, 3}));
    outcome.slow_calls = kernels->slow_calls();
    return outcome;
  }
};

TEST_F(ExpertPaths, CountOnlyLargeHalfPrecisionCallsThatMissTheTensorCores) {
  for (const Form form : {Form::transposed, Form::weight_gradient}) {
    const Outcome fast = multiply({}, form, DType::bf16, 1024, 32);
    EXPECT_EQ(fast.slow_calls, 0);
    EXPECT_THAT(fast.warnings, testing::IsEmpty());
    const Outcome unaligned = multiply({}, form, DType::bf16, 1024, 33);
    EXPECT_EQ(unaligned.slow_calls, 1);
    EXPECT_THAT(unaligned.warnings, testing::ElementsAre(testing::HasSubstr("16 bytes")));
    EXPECT_EQ(multiply({}, form, DType::bf16, 900, 33).slow_calls, 0);
    EXPECT_EQ(multiply({}, form, DType::f32, 1024, 33).slow_calls, 0);
    EXPECT_EQ(multiply({.capability = 75}, form, DType::bf16, 1024, 32).slow_calls, 1);
    EXPECT_EQ(multiply({.capability = 75}, form, DType::f16, 1024, 32).slow_calls, 0);
  }
  EXPECT_EQ(shim::bank_conflicts(), 0);
}

TEST_F(ExpertPaths, LeaveTensorCoresThatAreWrong) {
  for (const Form form : {Form::plain, Form::transposed, Form::weight_gradient}) {
    const Outcome outcome =
        multiply({.faults = {standin::Fault::tensor_cores_wrong}}, form, DType::f16, 1024, 32);
    EXPECT_THAT(outcome.warnings, testing::ElementsAre(testing::HasSubstr("failed its self-check")));
    EXPECT_EQ(outcome.slow_calls, 1);
    EXPECT_TRUE(near(outcome.result, multiply({}, form, DType::f16, 1024, 32).result, {1e-5, 0x1p-10}));
  }
}

// `memory` holds zeros, so no token has a slot.
std::vector<KernelCall> expert_calls(const View& memory, int64_t tokens) {
  constexpr int64_t experts = 2;
  constexpr int64_t width = 8;
  int64_t made = 0;
  const auto make = [&](int64_t rows, int64_t cols, DType dtype = DType::bf16) {
    return View::matrix(memory.as<std::byte>() + made++ * (64 << 10), dtype, rows, cols);
  };
  const View offsets = make(experts + 1, 1, DType::i32);
  const View rows = make(tokens, 1, DType::i32);
  const View hidden = make(tokens, width);
  return {
      kernel::TallyRoutes{{make(tokens, 16)}, make(1, 16, DType::f64)},
      kernel::SortRoutes{make(tokens, experts), offsets, rows, make(tokens, 1, DType::i32)},
      kernel::GroupedMatmul{offsets, {hidden, rows}, make(experts * width, width), true, make(tokens, width)},
      kernel::GroupedWeightGradient{
          offsets, tokens, {hidden}, {hidden}, make(experts * width, width, DType::f32)}};
}

TEST_F(ExpertPaths, NeitherAllocateNorLoadNorWaitOncePrepared) {
  constexpr int64_t most_tokens = 1100;
  standin::reset();
  shim::unload_all();
  cuda::CudaDevice device(0);
  const auto kernels = cuda::make_kernels(device, 0, {});
  const Buffer memory = device.allocate(Memory::device, DType::u8, 1 << 20, "a test");
  const auto stream = device.make_stream("test");
  const View nowhere{reinterpret_cast<void*>(buffer_alignment)};  // NOLINT(performance-no-int-to-ptr)
  for (const KernelCall& call : expert_calls(nowhere, most_tokens)) kernels->prepare(*stream, call);

  const int64_t loads = shim::loads_by_launches();
  standin::Counts before = standin::counts();
  for (const int64_t tokens : {int64_t{0}, int64_t{1}, most_tokens})
    for (const KernelCall& call : expert_calls(memory.view(), tokens)) kernels->launch(*stream, call);
  const standin::Counts after = standin::counts();
  stream->synchronize();

  EXPECT_EQ(shim::loads_by_launches(), loads);
  EXPECT_GT(after.kernel_launches, before.kernel_launches);
  before.kernel_launches = after.kernel_launches;
  EXPECT_TRUE(after == before);
}

TEST(ShimCopies, ArriveGroupByGroup) {
  alignas(16) static constexpr float one[4] = {1};
  shim::run_grid({"a test", nullptr, 1, 1, 48}, [] {
    const auto has_arrived = [](int copy) {
      return static_cast<float*>(shim::shared_memory())[4 * copy] == 1;
    };
    for (const uint32_t copy : {0U, 1U, 2U}) {
      shim::cp_async<16>(16 * copy, one, 16);
      if (copy < 2) shim::cp_async_commit();
    }
    shim::cp_async_wait<1>();
    EXPECT_TRUE(has_arrived(0) && !has_arrived(1));
    shim::cp_async_wait<0>();
    EXPECT_TRUE(has_arrived(1) && !has_arrived(2));
    shim::cp_async_wait_all();
    EXPECT_TRUE(has_arrived(2));
  });
}

}  // namespace
}  // namespace troupe::test
