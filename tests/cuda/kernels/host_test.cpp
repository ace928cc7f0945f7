// What only the stand-in can show: what a launch asks of the driver, and a GPU whose cuBLASLt declines.
#include <cmath>
#include <thread>

#include "core/cuda/cuda_device.hpp"
#include "kernels/cuda/cuda_kernels.hpp"
#include "tests/cuda/shim/grid.hpp"
#include "tests/cuda/standin/standin.hpp"
#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

// The calls of a step that have scratch, a library or more than one kernel. `memory` holds zeros.
std::vector<KernelCall> step_calls(const View& memory, int64_t tokens) {
  constexpr int64_t width = 8;
  constexpr int64_t slot_bytes = 64 << 10;
  int64_t slots = 0;
  const auto make = [&](int64_t rows, int64_t cols, DType dtype = DType::bf16) {
    return View::matrix(memory.as<std::byte>() + slots++ * slot_bytes, dtype, rows, cols);
  };
  const auto hidden = [&] { return make(tokens, width); };
  const auto floats = [&](int64_t rows, int64_t cols) { return make(rows, cols, DType::f32); };
  const View ids = make(tokens, 1, DType::i32);
  const View unaligned_bias = make(1, width + 1).col_range({1, width + 1});
  const kernel::Attention attention{{make(2, 1, DType::i32), width}, make(1, width), make(tokens + 1, width),
                                    make(tokens + 1, width),         make(1, width), floats(1, 1)};
  kernel::Attention dropping = attention;
  dropping.pattern.noise = {make(1, 1, DType::i32), 0, 0.1F};
  return {kernel::Matmul{hidden(), false, make(width, width), true, hidden(), unaligned_bias},
          kernel::Matmul{hidden(), true, hidden(), false, floats(width, width), {}, true},
          kernel::ColumnSum{hidden(), floats(1, width)},
          kernel::ScatterRows{hidden(), ids, -1, floats(3, width)},
          kernel::RmsNormBackward{hidden(), make(1, width), 1, hidden(), {}, hidden(), floats(1, width)},
          kernel::LayerNormBackward{
              hidden(), make(1, width), 1, hidden(), {}, hidden(), floats(1, width), floats(1, width)},
          kernel::CountPredictions{hidden(), ids, make(3, width, DType::f64)},
          dropping,
          attention,
          kernel::AttentionBackward{attention, make(1, width), make(1, width), make(tokens + 1, width),
                                    make(tokens + 1, width), floats(1, 1)},
          kernel::CrossEntropy{hidden(), 0, ids, floats(tokens, 3), {}, true},
          kernel::SumOfSquares{floats(1, tokens * width), make(1, 1, DType::f64)}};
}

class CudaHost : public testing::Test {
 protected:
  void SetUp() override { standin::reset(); }
  void TearDown() override { standin::reset(); }
};

TEST_F(CudaHost, NeitherAllocatesNorLoadsNorWaitsOncePrepared) {
  constexpr int64_t most_tokens = 1100;
  shim::unload_all();
  cuda::CudaDevice device(0);
  const auto kernels = cuda::make_kernels(device, 0, {});
  const Buffer memory = device.allocate(Memory::device, DType::u8, 4 << 20, "a test");
  const auto stream = device.make_stream("test");
  // Preparing must not touch the operands, so they lie in no memory at all.
  const View nowhere{reinterpret_cast<void*>(buffer_alignment)};  // NOLINT(performance-no-int-to-ptr)
  for (const KernelCall& call : step_calls(nowhere, most_tokens)) kernels->prepare(*stream, call);

  const standin::Counts before = standin::counts();
  for (const int64_t tokens : {int64_t{0}, int64_t{1}, int64_t{257}, most_tokens})
    for (const KernelCall& call : step_calls(memory.view(), tokens)) kernels->launch(*stream, call);
  const standin::Counts after = standin::counts();
  stream->synchronize();

  EXPECT_EQ(shim::loads_by_launches(), 0);
  EXPECT_GT(after.kernel_launches, before.kernel_launches);
  EXPECT_EQ(after.allocations, before.allocations);
  EXPECT_EQ(after.frees, before.frees);
  EXPECT_EQ(after.stream_synchronizations, before.stream_synchronizations);
  EXPECT_EQ(after.device_synchronizations, before.device_synchronizations);
  EXPECT_EQ(after.event_synchronizations, before.event_synchronizations);
}

Case product(int64_t m, int64_t n, int64_t k, bool transpose_a, bool transpose_b, bool accumulate) {
  return [=](Workbench& bench) {
    const double scale = 1 / std::sqrt(k);
    bench.launch(kernel::Matmul{transpose_a ? bench.random(k, m) : bench.random(m, k), transpose_a,
                                transpose_b ? bench.random(n, k, scale) : bench.random(k, n, scale),
                                transpose_b,
                                accumulate ? bench.random(m, n, 1, DType::f32) : bench.output(m, n),
                                accumulate ? View{} : bench.random(1, n), accumulate});
  };
}

TEST_F(CudaHost, MultipliesBf16ByItsOwnKernelOnSm75) {
  standin::reset({.capability = 75});
  for (int form = 0; form < 8; ++form) {
    const Case run = product(67, 130, 69, (form & 1) != 0, (form & 2) != 0, (form & 4) != 0);
    EXPECT_TRUE(matches_reference(run, {}, 1, Members::all, DType::bf16)) << form;
  }
}

TEST_F(CudaHost, SaysOnceThatCublasDeclines) {
  for (const int capability : {75, 90}) {
    standin::reset({.capability = capability});
    std::vector<std::string> notes;
    cuda::CudaDevice device(0);
    const auto kernels =
        cuda::make_kernels(device, 0, [&](const std::string& note) { notes.push_back(note); });
    const Backend backend{"CUDA", device, *kernels};
    Workbench bench(&backend, 1, DType::bf16);
    for (const int64_t rows : {3, 9, 11}) product(rows, 4, 5, false, true, false)(bench);
    EXPECT_EQ(notes.size(), capability == 75 ? 1 : 0);
  }
}

// Both streams need scratch, and the stand-in interleaves their launches.
TEST_F(CudaHost, LetsThreadsLaunchOnStreamsOfTheirOwn) {
  for_each_backend([](const Backend& backend) {
    const auto sum_columns = [&](double value) {
      Workbench bench(&backend);
      const View input = bench.filled(600, 3, value);
      const View sum = bench.filled(1, 3, 0);
      for (int i = 0; i < 20; ++i) bench.launch(kernel::ColumnSum{input, sum});
      EXPECT_EQ(bench.read(sum), Values(3, 20 * 600 * value));
    };
    const std::jthread other(sum_columns, 1);
    sum_columns(2);
  });
}

}  // namespace
}  // namespace troupe::test
