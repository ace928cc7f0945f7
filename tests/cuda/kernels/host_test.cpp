// What only the stand-in can show: what a launch asks of the driver, and a GPU whose cuBLASLt declines.
#include <cmath>
#include <thread>

#include "core/cuda/cuda_device.hpp"
#include "kernels/cuda/cuda_kernels.hpp"
#include "tests/cuda/kernels/only_launches.hpp"
#include "tests/kernels/checks.hpp"
#include "tests/standin/libraries/standin.hpp"
#include "tests/standin/shim/instructions.hpp"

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
  const int64_t attending = std::min<int64_t>(tokens, 70);
  const auto head = [&] { return make(attending, width); };
  const kernel::Attention attention{
      {make(2, 1, DType::i32), width}, head(), head(), head(), head(), floats(attending, 1)};
  kernel::Attention dropping = attention;
  dropping.pattern.noise = {make(attending, 1, DType::i32), 0, 0.1F};
  const kernel::KeyValueCache cache{make(kernel::cache_page_size, width),
                                    make(kernel::cache_page_size, width)};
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
          kernel::AttentionBackward{attention, head(), head(), head(), head(), floats(attending, 1)},
          kernel::CachedAttention{{.head_size = width, .longest = tokens},
                                  head(),
                                  cache,
                                  make(attending, 80, DType::i32),
                                  make(attending, 2, DType::i32),
                                  head()},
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

  const int64_t loads = shim::loads_by_launches();  // The self-check launches its own kernels.
  const standin::Counts before = standin::counts();
  for (const int64_t tokens : {int64_t{0}, int64_t{1}, int64_t{257}, most_tokens})
    for (const KernelCall& call : step_calls(memory.view(), tokens)) kernels->launch(*stream, call);
  const standin::Counts after = standin::counts();
  stream->synchronize();

  EXPECT_EQ(shim::loads_by_launches(), loads);
  expect_only_launches(before, after);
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

TEST_F(CudaHost, WarnsOnceForEachFormThatCublasDeclines) {
  for (const int capability : {75, 90}) {
    standin::reset({.capability = capability});
    std::vector<std::string> notes;
    cuda::CudaDevice device(0);
    const auto kernels =
        cuda::make_kernels(device, 0, {.warn = [&](const std::string& note) { notes.push_back(note); }});
    const Backend backend{"CUDA", device, *kernels};
    Workbench bench(&backend, 1, DType::bf16);
    const View weight = bench.random(4, 5);
    const View input = bench.random(11, 5);
    const View output = bench.random(11, 4);
    for (const int64_t rows : {3, 9, 11}) {
      bench.launch(
          kernel::Matmul{input.row_range({0, rows}), false, weight, true, output.row_range({0, rows})});
      bench.launch(
          kernel::Matmul{output.row_range({0, rows}), false, weight, false, input.row_range({0, rows})});
    }
    EXPECT_EQ(notes.size(), capability == 75 ? 2 : 0);
  }
}

TEST_F(CudaHost, CountsOnlyLargeHalfPrecisionCallsThatMissTheFastPath) {
  const auto slow_calls = [](int capability, DType dtype, const Case& run) {
    standin::reset({.capability = capability});
    int64_t count = 0;
    for_each_backend([&](const Backend& backend) {
      Workbench bench(&backend, 1, dtype);
      bench.act_as_a_job();
      run(bench);
      count = backend.kernels.slow_calls();
    });
    return count;
  };
  const auto attention = [](int64_t head_size) -> Case {
    return [=](Workbench& bench) {
      const View heads = bench.random(3, head_size);
      bench.launch(kernel::Attention{{bench.indices({0, 3}), head_size},
                                     heads,
                                     heads,
                                     heads,
                                     bench.output(3, head_size),
                                     bench.output(3, 1, DType::f32)});
    };
  };
  EXPECT_EQ(slow_calls(90, DType::bf16, product(65, 128, 128, false, true, false)), 0);
  EXPECT_EQ(slow_calls(90, DType::bf16, product(65, 129, 128, false, true, false)), 1);
  EXPECT_EQ(slow_calls(90, DType::bf16, product(65, 3, 128, false, true, false)), 0);
  EXPECT_EQ(slow_calls(90, DType::f32, product(65, 129, 128, false, true, false)), 0);
  EXPECT_EQ(slow_calls(75, DType::bf16, product(65, 128, 128, false, true, false)), 1);
  EXPECT_EQ(slow_calls(75, DType::f16, attention(256)), 0);
  EXPECT_EQ(slow_calls(75, DType::bf16, attention(64)), 1);
  EXPECT_EQ(slow_calls(90, DType::bf16, attention(520)), 1);
  EXPECT_EQ(slow_calls(89, DType::bf16, attention(512)), 0);
  EXPECT_EQ(slow_calls(75, DType::f16, attention(512)), 1);
  EXPECT_EQ(slow_calls(90, DType::bf16, attention(12)), 1);
  EXPECT_EQ(slow_calls(90, DType::f32, attention(64)), 0);
  EXPECT_EQ(shim::bank_conflicts(), 0);
}

TEST_F(CudaHost, RoundsToTf32OnlyWhenAsked) {
  for (const bool tf32 : {false, true}) {
    cuda::CudaDevice device(0);
    const auto kernels = cuda::make_kernels(device, 0, {.choices = {.tf32 = tf32}});
    const Backend backend{"CUDA", device, *kernels};
    Workbench bench(&backend);
    const View c = bench.output(1, 1);
    bench.launch(kernel::Matmul{.a = bench.filled(1, 1, 1 + 0x1p-15), .b = bench.filled(1, 1, 1), .c = c});
    EXPECT_EQ(bench.read(c)[0], tf32 ? 1 : 1 + 0x1p-15);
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
