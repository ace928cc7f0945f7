// The delta rule at Qwen3.5's head sizes, which fill its shared memory, with operands laid out as a job's
// are.
#include "tests/cuda/kernels/gpu.hpp"
#include "tests/kernels/delta_batch.hpp"

namespace troupe::test {
namespace {

class DeltaRuleOnEachGpu : public testing::TestWithParam<int> {
 protected:
  DeltaRuleOnEachGpu() { use_capability(GetParam()); }

  static testing::AssertionResult matches(const DeltaBatch& batch, DType dtype) {
    const Case run = [&](Workbench& bench) {
      bench.act_as_a_job();
      batch.both_passes()(bench);
    };
    return matches_reference(run, delta_tolerance, 1, Members::first, dtype);
  }
};

TEST_P(DeltaRuleOnEachGpu, MatchesItsReferenceOnTensorCores) {
  EXPECT_TRUE(matches({{70}, {1, 1, 128, 128}}, GetParam() < 90 ? DType::f16 : DType::bf16));
}

// SM75 has no tensor cores for bf16.
TEST_P(DeltaRuleOnEachGpu, MatchesItsReferenceWithoutThem) {
  EXPECT_TRUE(matches({{2, 0, 35}, {1, 1, 128, 32}}, GetParam() < 80 ? DType::bf16 : DType::f32));
}

INSTANTIATE_TEST_SUITE_P(, DeltaRuleOnEachGpu, testing::ValuesIn(gpu_capabilities()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace troupe::test
