// What only the stand-in can show of matmuls on packed weights: their memory, and what a launch asks of the
// driver.
#include <gmock/gmock.h>

#include "core/cuda/cuda_device.hpp"
#include "kernels/cuda/cuda_kernels.hpp"
#include "kernels/operands.hpp"
#include "tests/cuda/kernels/only_launches.hpp"
#include "tests/kernels/checks.hpp"
#include "tests/standin/libraries/standin.hpp"
#include "tests/standin/shim/instructions.hpp"

namespace troupe::test {
namespace {

class PackedPaths : public testing::Test {
 protected:
  void SetUp() override { standin::reset(); }
  void TearDown() override { standin::reset(); }
};

// `memory` holds zeros, so no token has a slot.
std::vector<KernelCall> packed_calls(const View& memory, int64_t tokens) {
  constexpr kernel::PackedFormat format{kernel::Codes::nf4, true, 64, 64};
  constexpr int64_t experts = 3;
  constexpr int64_t outputs = 72;
  int64_t made = 0;
  const auto make = [&](int64_t rows, int64_t cols, DType dtype = DType::bf16) {
    return View::matrix(memory.as<std::byte>() + made++ * (64 << 10), dtype, rows, cols);
  };
  const View offsets = make(experts + 1, 1, DType::i32);
  const View narrow = make(tokens, format.cols);
  const View wide = make(tokens, outputs);
  const View stack = make(experts * outputs, format.row_bytes(), DType::u8);
  const View weights = stack.row_range({0, outputs});
  const View unaligned_bias = make(1, outputs + 1).col_range({1, outputs + 1});
  return {kernel::PackedMatmul{narrow, format, weights, true, wide, unaligned_bias},
          kernel::PackedMatmul{wide, format, weights, false, narrow},
          kernel::GroupedMatmul{offsets, {narrow}, stack, true, wide, {}, false, 1, format},
          kernel::GroupedMatmul{offsets, {wide}, stack, false, narrow, {}, false, 1, format}};
}

TEST_F(PackedPaths, NeitherAllocateNorLoadNorWaitOncePrepared) {
  constexpr int64_t most_tokens = 21;
  shim::unload_all();
  cuda::CudaDevice device(0);
  const auto kernels = cuda::make_kernels(device, 0, {.choices = {.decoded_bytes = 8 << 10}});
  const Buffer memory = device.allocate(Memory::device, DType::u8, 1 << 20, "a test");
  const auto stream = device.make_stream("test");
  const View nowhere{reinterpret_cast<void*>(buffer_alignment)};  // NOLINT(performance-no-int-to-ptr)
  for (const KernelCall& call : packed_calls(nowhere, most_tokens)) kernels->prepare(*stream, call);

  const int64_t loads = shim::loads_by_launches();
  const standin::Counts before = standin::counts();
  for (const int64_t tokens : {int64_t{0}, int64_t{1}, int64_t{4}, int64_t{5}, most_tokens})
    for (const KernelCall& call : packed_calls(memory.view(), tokens)) kernels->launch(*stream, call);
  const standin::Counts after = standin::counts();
  stream->synchronize();

  EXPECT_EQ(shim::loads_by_launches(), loads);
  expect_only_launches(before, after);
}

struct MeteredGpu : Device {
  Buffer allocate(Memory memory, DType dtype, int64_t size, std::string_view purpose) override {
    allocated += size * size_of(dtype);
    return gpu.allocate(memory, dtype, size, purpose);
  }
  std::unique_ptr<Stream> make_stream(std::string name) override { return gpu.make_stream(std::move(name)); }

  cuda::CudaDevice gpu{0};
  int64_t allocated = 0;
};

// The experts have Mixtral's shape, and each would be 448 MiB in f32.
TEST_F(PackedPaths, KeepNoMoreThanThePlanAllows) {
  constexpr kernel::PackedFormat format{kernel::Codes::nf4, true, 4096, 64};
  constexpr int64_t outputs = 28672;
  MeteredGpu device;
  const auto kernels = cuda::make_kernels(device, 0, {});
  const auto stream = device.make_stream("test");
  const auto nowhere = [](int64_t rows, int64_t cols, DType dtype = DType::f32) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return View::matrix(reinterpret_cast<void*>(buffer_alignment), dtype, rows, cols);
  };
  kernels->prepare(*stream, kernel::GroupedMatmul{nowhere(9, 1, DType::i32),
                                                  {nowhere(64, format.cols)},
                                                  nowhere(8 * outputs, format.row_bytes(), DType::u8),
                                                  true,
                                                  nowhere(64, outputs),
                                                  {},
                                                  false,
                                                  1,
                                                  format});
  EXPECT_EQ(device.allocated, 64 << 20);
}

TEST_F(PackedPaths, CountOnlyCallsThatMissTheTensorCoresAsSlow) {
  const auto slow_calls = [](int64_t rows, int64_t outputs) {
    constexpr kernel::PackedFormat format{kernel::Codes::nf4, false, 128, 64};
    cuda::CudaDevice device(0);
    const auto kernels = cuda::make_kernels(device, 0, {});
    const Backend backend{"CUDA", device, *kernels};
    Workbench bench(&backend, 1, DType::bf16);
    bench.act_as_a_job();
    bench.launch(kernel::PackedMatmul{bench.random(rows, format.cols), format, bench.packed(format, outputs),
                                      true, bench.output(rows, outputs)});
    return kernels->slow_calls();
  };
  EXPECT_EQ(slow_calls(65, 128), 0);
  EXPECT_EQ(slow_calls(65, 129), 1);
}

TEST_F(PackedPaths, RefuseWeightsThatDoNotFitTheirFormat) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  Workbench bench(nullptr);
  const kernel::PackedFormat format{kernel::Codes::nf4, false, 64, 64};
  const kernel::PackedMatmul sound{View::matrix(nullptr, DType::f32, 1, 64), format, bench.packed(format, 2),
                                   true, View::matrix(nullptr, DType::f32, 1, 2)};
  EXPECT_TRUE(kernel::has_work(sound));
  kernel::PackedMatmul other_group = sound;
  other_group.format.group = 32;
  EXPECT_DEATH(kernel::has_work(other_group), "is_packed");
  kernel::PackedMatmul unaligned = sound;
  unaligned.weights.data = sound.weights.at(1);
  EXPECT_DEATH(kernel::has_work(unaligned), "is_packed");
}

TEST_F(PackedPaths, LeaveACublasThatIsWrong) {
  standin::reset({.faults = {standin::Fault::cublas_wrong}});
  constexpr kernel::PackedFormat format{kernel::Codes::fp4, false, 64, 64};
  const auto multiply = [&](const Backend* backend) {
    Workbench bench(backend);
    bench.act_as_a_job();
    const View output = bench.output(9, 16);
    bench.launch(
        kernel::PackedMatmul{bench.random(9, format.cols), format, bench.packed(format, 16), true, output});
    return bench.read(output);
  };
  std::vector<std::string> warnings;
  cuda::CudaDevice device(0);
  const auto kernels = cuda::make_kernels(
      device, 0, {.warn = [&](const std::string& warning) { warnings.push_back(warning); }});
  const Backend backend{"CUDA", device, *kernels};
  EXPECT_TRUE(near(multiply(&backend), multiply(nullptr)));
  EXPECT_THAT(warnings, testing::ElementsAre(testing::HasSubstr("failed its self-check")));
}

}  // namespace
}  // namespace troupe::test
