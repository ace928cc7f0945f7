// Attention on the tensor cores, by either path, with operands that are laid out as a job's are.
#include "tests/cuda/kernels/gpu.hpp"
#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

// As in attention_test.cpp.
constexpr Tolerance tensor_cores{.inner_roundings = 3};

struct Batch {
  std::vector<int64_t> lengths;
  int64_t heads = 2;
  int64_t key_value_heads = 1;
  int64_t head_size = 64;
  bool causal = true;
  int64_t window = 0;
  float rate = 0;
  float scale = 0;
  float cap = 0;
  bool sinks = false;
};

// Query, key and value are columns of one matrix, and so are their gradients.
void run_both_passes(Workbench& bench, const Batch& batch) {
  Values offsets{0};
  for (const int64_t length : batch.lengths) offsets.push_back(offsets.back() + static_cast<double>(length));
  const auto tokens = static_cast<int64_t>(offsets.back());
  const std::array widths{batch.heads * batch.head_size, batch.key_value_heads * batch.head_size,
                          batch.key_value_heads * batch.head_size};
  const auto part = [&](const View& merged, int index) { return merged.col_range(run_of(widths, index)); };
  const View inputs = bench.random(tokens, run_of(widths, 2).end, 1.5);
  const View gradients = bench.output(tokens, inputs.cols);
  const kernel::Attention forward{.pattern = {.offsets = bench.indices(offsets),
                                              .head_size = batch.head_size,
                                              .group_size = batch.heads / batch.key_value_heads,
                                              .causal = batch.causal,
                                              .longest = std::ranges::max(batch.lengths),
                                              .window = batch.window,
                                              .noise = bench.noise(tokens, batch.rate),
                                              .first_head = 3,
                                              .scale = batch.scale,
                                              .cap = batch.cap},
                                  .query = part(inputs, 0),
                                  .key = part(inputs, 1),
                                  .value = part(inputs, 2),
                                  .output = bench.output(tokens, widths[0]),
                                  .log_sum = bench.output(tokens, batch.heads, DType::f32),
                                  .sinks = batch.sinks ? bench.random(1, batch.heads, 3) : View{}};
  bench.launch(forward);
  // The sinks' gradient is f32, but comes from the rounded output. So it is judged in the output's type.
  const View sink_gradient = batch.sinks ? bench.scratch(1, batch.heads) : View{};
  if (batch.sinks) bench.launch(kernel::Copy{bench.random(1, batch.heads), sink_gradient});
  bench.launch(kernel::AttentionBackward{forward, bench.random(tokens, widths[0]), part(gradients, 0),
                                         part(gradients, 1), part(gradients, 2),
                                         bench.scratch(tokens, batch.heads), sink_gradient});
  if (batch.sinks) bench.launch(kernel::Copy{sink_gradient, bench.output(1, batch.heads)});
}

Case as_a_job(const std::vector<Batch>& batches) {
  return [=](Workbench& bench) {
    bench.act_as_a_job();
    for (const Batch& batch : batches) run_both_passes(bench, batch);
  };
}

class OnEachGpu : public testing::TestWithParam<int> {
 protected:
  OnEachGpu() { use_capability(GetParam()); }

  // Each type that has tensor cores comes in its turn. The batches run on one stream.
  testing::AssertionResult matches(const std::vector<Batch>& batches, Members members = Members::first) {
    const DType dtype = GetParam() < 80 || (turn_++ + GetParam()) % 2 == 0 ? DType::f16 : DType::bf16;
    return matches_reference(as_a_job(batches), tensor_cores, 1, members, dtype);
  }

 private:
  int turn_ = 0;
};

using FlashAttention = OnEachGpu;

TEST_P(FlashAttention, MatchesItsReferenceInEveryTiling) {
  for (const int64_t size : {64, 128, 256}) {
    for (const float rate : {0.0F, 0.2F})
      EXPECT_TRUE(matches({{.lengths = {9, 0, 135, 1}, .heads = 1, .head_size = size, .rate = rate}}))
          << size << " " << rate;
  }
}

TEST_P(FlashAttention, CapsScoresAndHasSinksInEveryTiling) {
  for (const int64_t size : {64, 128, 256})
    EXPECT_TRUE(
        matches({{.lengths = {35, 2}, .head_size = size, .scale = 0.15F, .cap = 1.5F, .sinks = true}}))
        << size;
}

// On SM75 these go to the general kernels.
TEST_P(FlashAttention, CutsTheWidestHeadsIntoSlices) {
  EXPECT_TRUE(matches({{.lengths = {2, 67}, .heads = 1, .head_size = 512}}));
  EXPECT_TRUE(matches({{.lengths = {18, 3}, .head_size = 264, .rate = 0.2F, .cap = 2, .sinks = true}}));
}

// Gemma 4 leaves its scores unscaled, and Granite makes them small. The self-check must pass either.
TEST_P(FlashAttention, PassesItsSelfCheckAtAnyScale) {
  for (const float scale : {1.0F, 0.005F})
    EXPECT_TRUE(matches({{.lengths = {40, 3}, .heads = 1, .head_size = 16, .scale = scale}})) << scale;
}

TEST_P(FlashAttention, PadsOtherHeadSizes) {
  for (const int64_t size : {8, 80, 136})
    EXPECT_TRUE(matches({{.lengths = {40, 3}, .head_size = size}})) << size;
}

TEST_P(FlashAttention, FindsTheEdgesOfWindowsAndDocuments) {
  for (const int64_t window : {1, 33, 129})
    EXPECT_TRUE(matches({{.lengths = {3, 200}, .heads = 1, .window = window}})) << window;
  EXPECT_TRUE(matches({{.lengths = {64, 130, 2}, .heads = 1, .causal = false}}));
  EXPECT_TRUE(matches({{.lengths = {3, 200}, .heads = 1, .causal = false, .window = 33}}));
}

// With few keys, each query head of a group gets a block.
TEST_P(FlashAttention, RepeatsItsBitsWhenAGroupIsSplit) {
  EXPECT_TRUE(matches({{.lengths = {70}, .heads = 6, .key_value_heads = 2, .head_size = 16}}, Members::all));
}

INSTANTIATE_TEST_SUITE_P(, FlashAttention, testing::ValuesIn(gpu_capabilities()),
                         testing::PrintToStringParamName());

// So many blocks of keys that each takes several heads of its group, or all of them. These are not prepared,
// since the self-check would take most of the time.
TEST(FlashAttentionOfManyHeads, MatchesItsReference) {
  for (const Batch& batch :
       {Batch{.lengths = {3, 2}, .heads = 3 * 256, .key_value_heads = 256, .head_size = 8},
        Batch{.lengths = {3, 2}, .heads = 2 * 512, .key_value_heads = 512, .head_size = 8}}) {
    EXPECT_TRUE(matches_reference([&](Workbench& bench) { run_both_passes(bench, batch); }, tensor_cores, 1,
                                  Members::first, DType::f16));
  }
}

class CudnnAttention : public OnEachGpu {
 protected:
  void SetUp() override {
    if (GetParam() < 80) GTEST_SKIP() << "cuDNN has no attention for this GPU";
  }

  const UsingCudnn cudnn_;
};

TEST_P(CudnnAttention, MatchesItsReferenceOnTheModelsHeads) {
  for (const auto [heads, groups, size] : {std::array{3, 3, 64}, {7, 1, 64}, {2, 1, 128}})
    EXPECT_TRUE(matches({{{67, 1, 30}, heads, groups, size}})) << heads << " heads";
}

TEST_P(CudnnAttention, MatchesItsReferenceWithAWindowOrWithoutAMask) {
  EXPECT_TRUE(matches({{.lengths = {130, 20}, .window = 33}}));
  EXPECT_TRUE(matches({{.lengths = {70, 3}, .head_size = 80, .causal = false}}));
}

// The batches differ only in their scale, and neither may get the other's plan.
TEST_P(CudnnAttention, HasAPlanForEachScale) {
  EXPECT_TRUE(
      matches({{.lengths = {30, 3}, .head_size = 16}, {.lengths = {30, 3}, .head_size = 16, .scale = 0.5F}}));
}

// The later batches meet what the first left in the scratch memory.
TEST_P(CudnnAttention, MatchesItsReferenceOnEmptyDocumentsAndShrinkingBatches) {
  EXPECT_TRUE(matches({{{0, 100, 0, 0, 65, 2, 0}}, {{17, 29}}, {{1}}}));
}

INSTANTIATE_TEST_SUITE_P(, CudnnAttention, testing::ValuesIn(gpu_capabilities()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace troupe::test
