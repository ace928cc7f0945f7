#include <gmock/gmock.h>

#include <random>

#include "kernels/cuda/cudnn/graph_shape.hpp"
#include "tests/cuda/cudnn/calls.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

using namespace cuda::cudnn;
using testing::ElementsAre;

constexpr Extent usual{4096, 8, 1024};

std::string reason(const kernel::AttentionBackward& call, int architecture = hopper) {
  return objection(call_of(call), architecture).value_or("");
}

std::vector<GraphShape> shapes_of(const Heads& heads, const Extent& capacity, int architecture,
                                  bool deterministic = false) {
  return graph_shapes(call_of(backward_call(heads, capacity)).layout(), capacity, architecture, deterministic,
                      0);
}

TEST(CudnnRules, TakeTheModelsLayouts) {
  for (const int architecture : {ampere, 86, ada, hopper, 100, 120}) {
    for (const Merged merged : {Merged::all, Merged::value_only, Merged::none}) {
      for (const DType dtype : {DType::bf16, DType::f16})
        EXPECT_EQ(reason(backward_call({9, 3, 64, merged, dtype}, usual), architecture), "");
    }
  }
}

TEST(CudnnRules, DeclineOtherTypesAndArchitectures) {
  EXPECT_TRUE(mentions(reason(backward_call({.dtype = DType::f32}, usual)), {"float32"}));
  EXPECT_TRUE(mentions(reason(backward_call({}, usual), 75), {"SM75"}));
  EXPECT_TRUE(mentions(reason(backward_call({}, usual), 130), {"SM130"}));
}

TEST(CudnnRules, DeclineOtherHeadSizes) {
  EXPECT_TRUE(mentions(reason(backward_call({.size = 40}, usual)), {"not 40", "multiples of 16"}));
  EXPECT_EQ(reason(backward_call({.size = 128}, usual), ada), "");
  EXPECT_TRUE(mentions(reason(backward_call({.size = 144}, usual), ada), {"up to 128"}));
  EXPECT_EQ(reason(backward_call({.size = 256}, usual)), "");
  EXPECT_TRUE(mentions(reason(backward_call({.size = 272}, usual)), {"up to 256"}));
}

TEST(CudnnRules, DeclineEmptyCalls) {
  EXPECT_TRUE(mentions(reason(backward_call({}, {})), {"no tokens"}));
  EXPECT_TRUE(mentions(reason(backward_call({.query = 0}, usual)), {"no heads"}));
}

TEST(CudnnRules, DeclinePartialGroups) {
  kernel::AttentionBackward call = backward_call({}, usual);
  call.forward.pattern.group_offset = 1;
  EXPECT_TRUE(mentions(reason(call), {"whole groups"}));
  // The last group is partial, or the last key/value head unread, though the counts of heads divide.
  for (const int64_t group_size : {8, 14}) {
    call = backward_call({}, usual);
    call.forward.pattern.group_size = group_size;
    EXPECT_TRUE(mentions(reason(call), {"whole groups"})) << group_size;
  }
}

TEST(CudnnRules, DeclineDropout) {
  kernel::AttentionBackward call = backward_call({}, usual);
  call.forward.pattern.noise.rate = 0.1F;
  EXPECT_TRUE(mentions(reason(call), {"dropout"}));
  EXPECT_TRUE(objection(call_of(call.forward), hopper));
}

TEST(CudnnRules, DeclineCapsSinksAndWindowsToBothSides) {
  kernel::AttentionBackward call = backward_call({}, usual);
  call.forward.pattern.cap = 50;
  EXPECT_TRUE(mentions(reason(call), {"capped"}));

  call = backward_call({}, usual);
  call.forward.sinks = call.forward.log_sum.row_range({0, 1});
  EXPECT_TRUE(mentions(reason(call), {"sinks"}));
  EXPECT_TRUE(objection(call_of(call.forward), hopper));

  call = backward_call({.causal = false}, usual);
  call.forward.pattern.window = 65;
  EXPECT_TRUE(mentions(reason(call), {"both sides"}));
}

TEST(CudnnRules, TakeAScaleAndTellItsPlansAndTrialsApart) {
  kernel::AttentionBackward call = backward_call({}, usual);
  const Layout plain = call_of(call).layout();
  EXPECT_EQ(plain.scale, 0.125F);
  call.forward.pattern.scale = 1;
  EXPECT_EQ(reason(call), "");
  const Layout scaled = call_of(call).layout();
  EXPECT_NE(scaled, plain);
  EXPECT_NE(scaled.text(), plain.text());
  for (const GraphShape& shape : graph_shapes(scaled, usual, hopper, false, 0))
    EXPECT_EQ(shape.layout.scale, 1);
}

TEST(CudnnRules, TakeAWindowAndDropOneThatHidesNoKey) {
  for (const int64_t window : {1023, 1024}) {
    kernel::AttentionBackward call = backward_call({}, usual);
    call.forward.pattern.window = window;
    EXPECT_EQ(reason(call), "");
    EXPECT_EQ(graph_shapes(call_of(call).layout(), usual, hopper, false, 0)[0].layout.window, window % 1024);
  }
}

TEST(CudnnRules, DeclineAnyMisalignedOperand) {
  for (int index = 0; index < operand::count; ++index) {
    Call shifted = call_of(backward_call({}, usual));
    shifted.views[index].data = shifted.views[index].as<std::byte>() + 8;
    EXPECT_TRUE(mentions(objection(shifted, hopper).value_or(""), {"16 bytes"})) << index;

    Call widened = call_of(backward_call({}, usual));
    widened.views[index].stride += 4;
    EXPECT_TRUE(
        mentions(objection(widened, hopper).value_or(""), {index == operand::log_sum ? "gaps" : "16 bytes"}))
        << index;
  }
}

TEST(CudnnRules, DeclineGraphsTooLargeToIndex) {
  const auto excess = [](const Extent& capacity, int architecture) {
    return objection(shapes_of({16, 8, 128}, capacity, architecture).front()).value_or("");
  };
  // The merged stride is 2^12, and the queries' width 2^11.
  EXPECT_EQ(excess({(1 << 19) - 64, 8, 1024}, hopper), "");
  EXPECT_TRUE(mentions(excess({1 << 19, 8, 1024}, hopper), {"32 bits"}));
  EXPECT_EQ(excess({4096, 1024, 1024}, hopper), "");
  EXPECT_EQ(excess({4096, 1023, 1024}, ada), "");
  EXPECT_TRUE(mentions(excess({4096, 1024, 1024}, ada), {"32 bits"}));
  EXPECT_TRUE(mentions(excess({1 << 17, 1 << 16, 64}, hopper), {"65535 documents"}));
}

TEST(CudnnCapacities, TakeTheTokensAsTheLongestDocumentIfItIsUnknown) {
  EXPECT_EQ(call_of(backward_call({}, {300, 4, 0})).extent(), (Extent{300, 4, 300}));
  EXPECT_EQ(call_of(backward_call({}, {300, 4, 512})).extent(), (Extent{300, 4, 300}));
  EXPECT_EQ(call_of(backward_call({}, {300, 4, 90})).extent(), (Extent{300, 4, 90}));
}

TEST(CudnnCapacities, AreSplitOnlyWhereThatSavesMuch) {
  EXPECT_THAT(capacities_up_to({1, 1, 1}), ElementsAre(Extent{64, 1, 64}));
  EXPECT_THAT(capacities_up_to({3000, 8, 500}), ElementsAre(Extent{3008, 8, 512}));
  EXPECT_THAT(capacities_up_to({8192, 41, 4000}),
              ElementsAre(Extent{8192, 41, 4032}, Extent{8192, 21, 4032}, Extent{8192, 41, 1024},
                          Extent{8192, 21, 1024}));
}

TEST(CudnnCapacities, HoldTheirCallsInWholeGranules) {
  std::mt19937 generator(1);
  const auto up_to = [&](int64_t most) { return std::uniform_int_distribution<int64_t>(1, most)(generator); };
  for (int trial = 0; trial < 1000; ++trial) {
    const int64_t tokens = up_to(int64_t{1} << up_to(17));
    const Extent extent{tokens, up_to(tokens), up_to(tokens)};
    const std::vector<Extent> capacities = capacities_up_to(extent);
    ASSERT_LE(capacities.size(), 4);
    ASSERT_TRUE(capacities.front().holds(extent));
    for (const Extent& capacity : capacities) {
      ASSERT_EQ(capacity.tokens % token_granule, 0);
      ASSERT_EQ(capacity.longest % token_granule, 0);
      ASSERT_LE(capacity.longest, capacity.tokens);
    }
  }
}

TEST(CudnnGraphShapes, KeepTheCallsStridesInTheForwardPass) {
  const Layout layout = call_of(backward_call({}, usual).forward).layout();
  for (const int architecture : {ada, hopper}) {
    const std::vector<GraphShape> shapes = graph_shapes(layout, usual, architecture, false, 0);
    ASSERT_EQ(shapes.size(), 2);
    EXPECT_THAT(shapes[1].layout.strides, ElementsAre(896, 128, 128, 896, 14, 0, 0, 0, 0));
    EXPECT_EQ(shapes[0].layout, layout);
    EXPECT_EQ(shapes[0].padded_log_sum, architecture == ada);
  }
}

TEST(CudnnGraphShapes, CopyOnlyGroupedGradientsOnHopper) {
  EXPECT_THAT(shapes_of({}, usual, hopper)[0].layout.strides,
              ElementsAre(1152, 1152, 1152, 896, 14, 896, 1152, 128, 128));
  EXPECT_THAT(shapes_of({2, 2}, usual, hopper)[0].layout.strides,
              ElementsAre(384, 384, 384, 128, 2, 128, 384, 384, 384));
}

TEST(CudnnGraphShapes, HaveAFixedOrderOnlyOnRequestAndNeverOnAda) {
  EXPECT_FALSE(shapes_of({}, usual, hopper)[0].deterministic);
  for (const GraphShape& shape : shapes_of({}, usual, hopper, true)) EXPECT_TRUE(shape.deterministic);
  EXPECT_TRUE(mentions(objection(shapes_of({}, usual, ada, true)[0]).value_or(""), {"fixed order"}));
}

TEST(CudnnGraphShapes, AreDenseInTheBackwardPassOnAda) {
  const std::vector<GraphShape> shapes = shapes_of({}, usual, ada);
  ASSERT_EQ(shapes.size(), 1);
  EXPECT_FALSE(shapes[0].deterministic);
  EXPECT_THAT(shapes[0].layout.strides, ElementsAre(896, 128, 128, 896, 14, 896, 896, 128, 128));
}

}  // namespace
}  // namespace troupe::test
