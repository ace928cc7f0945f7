// Shapes at which the experts' CUDA kernels change their ways, with operands that are laid out as a job's
// are.
#include <cmath>

#include "tests/cuda/kernels/gpu.hpp"
#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

// The experts' slots, and a few idle rows after them.
struct SlotCounts {
  SlotCounts(Workbench& bench, const std::vector<int64_t>& counts) : experts(std::ssize(counts)) {
    Values starts{0};
    for (const int64_t count : counts) starts.push_back(starts.back() + static_cast<double>(count));
    offsets = bench.indices(starts);
    rows = static_cast<int64_t>(starts.back()) + 5;
  }

  kernel::SlotRows random_rows(Workbench& bench, int64_t cols, bool gathered, double scale = 1) const {
    constexpr int64_t tokens = 37;
    if (!gathered) return {bench.random(rows, cols, scale)};
    return {bench.random(tokens, cols, scale), bench.random_indices(rows, {0, tokens})};
  }

  int64_t experts;
  int64_t rows;
  View offsets;
};

struct GroupedShape {
  std::vector<int64_t> counts;
  int64_t inputs;
  int64_t outputs;
  bool accumulate = false;
};

// A layer's three matmuls. With `accumulate`, it is the other operands that are gathered.
Case all_three_forms(const GroupedShape& shape) {
  return [=](Workbench& bench) {
    bench.act_as_a_job();
    const auto& [counts, inputs, outputs, accumulate] = shape;
    const SlotCounts slots(bench, counts);
    const double scale = 1 / std::sqrt(inputs);
    for (const bool transposed : {false, true}) {
      bench.launch(kernel::GroupedMatmul{
          slots.offsets, slots.random_rows(bench, inputs, transposed != accumulate),
          bench.random(slots.experts * (transposed ? outputs : inputs), transposed ? inputs : outputs, scale),
          transposed, bench.random(slots.rows, outputs),
          accumulate || transposed ? View{} : bench.random(slots.experts, outputs), accumulate, 0.75F});
    }
    bench.launch(kernel::GroupedWeightGradient{
        slots.offsets, slots.rows, slots.random_rows(bench, inputs, accumulate),
        slots.random_rows(bench, outputs, !accumulate, 1 / std::sqrt(slots.rows)),
        bench.random(slots.experts * inputs, outputs, 1, DType::f32), accumulate});
  };
}

class GroupedOnTensorCores : public testing::TestWithParam<int> {
 protected:
  GroupedOnTensorCores() { use_capability(GetParam()); }

  static testing::AssertionResult matches(const GroupedShape& shape, Members members = Members::first) {
    const DType dtype =
        GetParam() < 80 || (GetParam() % 2 == 0) == shape.accumulate ? DType::f16 : DType::bf16;
    return matches_reference(all_three_forms(shape), {}, 1, members, dtype);
  }
};

TEST_P(GroupedOnTensorCores, TakesWholeAndCutTilesThatAreDeeperThanThePipeline) {
  EXPECT_TRUE(matches({{0, 129, 97}, 136, 168}));
  EXPECT_TRUE(matches({{128, 0, 65}, 104, 128, true}));
}

TEST_P(GroupedOnTensorCores, TakesThinMatricesAndRepeatsItsBits) {
  EXPECT_TRUE(matches({{1, 33, 0, 16}, 200, 8}, Members::all));
  EXPECT_TRUE(matches({{17, 0, 64, 0}, 24, 136, true}, Members::all));
}

TEST_P(GroupedOnTensorCores, TakesExpertsThatAreAllIdle) {
  for (const bool accumulate : {false, true}) EXPECT_TRUE(matches({{0, 0}, 8, 16, accumulate}));
}

INSTANTIATE_TEST_SUITE_P(, GroupedOnTensorCores, testing::ValuesIn(gpu_capabilities()),
                         testing::PrintToStringParamName());

// Both kernels order their tiles by the same code, and the plain one's are smaller.
TEST(CudaGroupedMatmul, TakesMoreThanOneBandOfTiles) {
  EXPECT_TRUE(matches_reference(all_three_forms({{3, 17 * 64 + 1}, 3, 65}), {}, 1, Members::first));
  EXPECT_TRUE(matches_reference(all_three_forms({{2}, 17 * 64 + 1, 65}), {}, 1, Members::first));
}

// The first block has both experts that are in use.
TEST(CudaGroupedMatmul, TakesMoreTilesThanItsGridHasBlocks) {
  const Case run = [](Workbench& bench) {
    bench.act_as_a_job();
    std::vector<int64_t> counts(64 * 132 + 1);
    counts.front() = counts.back() = 9;
    const SlotCounts slots(bench, counts);
    bench.launch(kernel::GroupedMatmul{slots.offsets, slots.random_rows(bench, 8, true),
                                       bench.random(slots.experts * 8, 8), true,
                                       bench.random(slots.rows, 8)});
  };
  EXPECT_TRUE(matches_reference(run, {}, 1, Members::first, DType::f16));
}

Case routing_of(int64_t tokens, int64_t experts, int64_t choices) {
  return [=](Workbench& bench) {
    const kernel::Routing routing{bench.random(tokens, experts, 2), choices};
    const View weights = bench.output(tokens, experts);
    const View counts = bench.filled(1, experts, 1, DType::f64);
    bench.launch(kernel::Route{routing, true, weights});
    bench.launch(kernel::TallyRoutes{routing, counts, bench.filled(1, experts, 2, DType::f64)});
    bench.launch(kernel::RouteBackward{routing, false, bench.random(tokens, experts),
                                       bench.output(tokens, experts), counts, 0.5F});
    bench.launch(kernel::SortRoutes{weights, bench.filled(experts + 1, 1, -7, DType::i32),
                                    bench.filled(tokens * choices, 1, -7, DType::i32),
                                    bench.filled(tokens, choices, -7, DType::i32)});
  };
}

TEST(CudaRouting, TakesTeamsOfEveryWidthAndMoreExpertsThanABlockHasThreads) {
  for (const int64_t experts : {7, 8, 16, 32, 64, 300})
    EXPECT_TRUE(matches_reference(routing_of(35, experts, 3), {}, 1, Members::first)) << experts;
}

TEST(CudaRouting, TakesMoreGroupsOfTokensThanABlockHasThreads) {
  EXPECT_TRUE(matches_reference(routing_of(257 * 32 + 3, 3, 2), {}, 1, Members::first));
}

// Each slot has a token of its own.
Case gating_of(kernel::ExpertFunction function, const std::vector<int64_t>& counts, int64_t width) {
  return [=](Workbench& bench) {
    bench.act_as_a_job();
    const SlotCounts slots(bench, counts);
    Values tokens(slots.rows);
    for (size_t slot = 0; slot < tokens.size(); ++slot)
      tokens[slot] = static_cast<double>(tokens.size() - 1 - slot);
    kernel::ExpertGate forward{function,
                               slots.offsets,
                               bench.indices(tokens),
                               bench.random(slots.rows, slots.experts),
                               bench.random(slots.rows, 2 * width, 2),
                               bench.random(slots.rows, width)};
    bench.launch(forward);
    forward.output = {};
    bench.launch(kernel::ExpertGateBackward{forward, bench.random(slots.rows, width, 1 / std::sqrt(width)),
                                            bench.random(slots.rows, 2 * width),
                                            bench.random(slots.rows, slots.experts)});
    bench.launch(kernel::GroupedColumnSum{slots.offsets, bench.random(slots.rows, width, 0.125),
                                          bench.random(slots.experts, width, 1, DType::f32)});
  };
}

TEST(CudaExpertGate, TakesTeamsOfSeveralWarpsAndSeveralBlocksOfSlots) {
  EXPECT_TRUE(matches_in_every_type(gating_of(kernel::ExpertFunction::clamped, {2, 0, 3}, 2880)));
  EXPECT_TRUE(matches_in_every_type(gating_of(kernel::ExpertFunction::silu, {1, 1}, 8200)));
  EXPECT_TRUE(matches_in_every_type(gating_of(kernel::ExpertFunction::gelu_tanh, {131, 0, 33}, 72)));
}

}  // namespace
}  // namespace troupe::test
