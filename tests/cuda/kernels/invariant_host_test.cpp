// What batch-invariant matmuls ask of cuBLASLt and of the driver.
#include "core/cuda/cuda_device.hpp"
#include "kernels/cuda/cuda_kernels.hpp"
#include "tests/cuda/kernels/only_launches.hpp"
#include "tests/kernels/company.hpp"
#include "tests/standin/shim/instructions.hpp"

namespace troupe::test {
namespace {

class InvariantHost : public testing::Test {
 protected:
  void SetUp() override { standin::reset(); }
  void TearDown() override { standin::reset(); }
};

TEST_F(InvariantHost, NeverLetsCublasSplitTheDepthByTheCountOfRows) {
  standin::reset({.faults = {standin::Fault::cublas_splits_depth}});
  const CompanyCase layer = linear_layer(24, 64, true, true);
  bool ordinary_bits_differ = false;
  for (uint32_t seed = 1; seed < 6; seed += 2) {
    const Company company(seed, 3, 30);
    EXPECT_TRUE(ignores_company(layer, company, DType::f32)) << seed;
    for_each_backend([&](const Backend& backend) {
      ordinary_bits_differ |= result_bits(backend, layer, company, DType::f32) !=
                              result_bits(backend, layer, company.alone(), DType::f32);
    });
  }
  EXPECT_TRUE(ordinary_bits_differ);
}

// An adapter's six matmuls, on some rows of a batch. `memory` holds zeros.
std::vector<kernel::Matmul> adapter_matmuls(const View& memory, int64_t width, int64_t rank, Range tokens) {
  constexpr int64_t slot_bytes = 256 << 10;
  int64_t slots = 0;
  const auto make = [&](int64_t rows, int64_t cols, DType dtype = DType::bf16) {
    return View::matrix(memory.as<std::byte>() + slots++ * slot_bytes, dtype, rows, cols);
  };
  const View wide = make(tokens.end, width).row_range(tokens);
  const View thin = make(tokens.end, rank).row_range(tokens);
  const View down = make(rank, width);
  const View up = make(width, rank);
  return {{wide, false, down, true, thin, {}, false, 0.5F},
          {thin, false, up, true, wide, {}, true},
          {wide, false, up, false, thin, {}, false, 0.5F},
          {thin, false, down, false, wide, {}, true},
          {wide, true, thin, false, make(width, rank, DType::f32), {}, true},
          {thin, true, wide, false, make(rank, width, DType::f32), {}, true}};
}

TEST_F(InvariantHost, RunsSmallerRanksAtAnyRowWithoutMemoryLoadsOrWaits) {
  constexpr int64_t width = 264;
  shim::unload_all();
  cuda::CudaDevice device(0);
  std::vector<std::string> warnings;
  const auto kernels = cuda::make_kernels(
      device, 0, {.choices = {.batch_invariant = true}, .warn = [&](const std::string& text) {
                    warnings.push_back(text);
                  }});
  const Buffer memory = device.allocate(Memory::device, DType::u8, 2 << 20, "a test");
  const auto stream = device.make_stream("test");
  for (const kernel::Matmul& call : adapter_matmuls(memory.view(), width, 32, {0, 200}))
    kernels->prepare(*stream, call);
  const auto launch_rank = [&](int64_t rank, Range tokens) {
    for (const kernel::Matmul& call : adapter_matmuls(memory.view(), width, rank, tokens))
      kernels->launch(*stream, call);
  };

  const int64_t loads = shim::loads_by_launches();
  standin::Counts before = standin::counts();
  launch_rank(24, {7, 200});
  launch_rank(8, {0, 1});
  // Only a rank's first call makes descriptors.
  before.descriptors = standin::counts().descriptors;
  launch_rank(24, {1, 4});
  launch_rank(8, {33, 98});
  launch_rank(32, {5, 6});
  launch_rank(3, {11, 20});
  expect_only_launches(before, standin::counts());
  EXPECT_EQ(kernels->slow_calls(), 0);
  EXPECT_TRUE(warnings.empty());

  launch_rank(31, {0, 130});
  stream->synchronize();
  EXPECT_EQ(shim::loads_by_launches(), loads);
  EXPECT_EQ(kernels->slow_calls(), 6);
  EXPECT_EQ(warnings.size(), 1);
}

TEST_F(InvariantHost, PassesOverAlgorithmsThatFailTheirSelfCheck) {
  for (const standin::Fault fault : {standin::Fault::cublas_first_wrong, standin::Fault::cublas_wrong}) {
    standin::reset({.faults = {fault}});
    cuda::CudaDevice device(0);
    const auto kernels = cuda::make_kernels(device, 0, {.choices = {.batch_invariant = true}});
    const Backend backend{"CUDA", device, *kernels};
    Workbench bench(&backend);
    bench.act_as_a_job();
    const View c = bench.output(2, 8);
    bench.launch(kernel::Matmul{.a = bench.filled(2, 16, 1), .b = bench.filled(16, 8, 1), .c = c});
    EXPECT_EQ(bench.read(c), Values(16, 16));
  }
}

}  // namespace
}  // namespace troupe::test
