// Attention on the layouts that cuDNN takes, for a real GPU. The program's notes say which path ran.
#include <algorithm>
#include <memory>

#include "tests/cuda/cudnn/calls.hpp"
#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

// As for the general path on tensor cores.
constexpr Tolerance tensor_cores{.inner_roundings = 3};

// The workbench's own matrices are seldom aligned, so the operands are copies in its scratch memory. Each
// lies between rows of NaN, which are compared with the reference's as well.
class AlignedOperands {
 public:
  explicit AlignedOperands(Workbench& bench) : bench_(bench) {}

  View input(int64_t rows, int64_t cols, double scale) {
    const View view = output(rows, cols, bench_.dtype());
    bench_.launch(kernel::Copy{bench_.random(rows, cols, scale), view});
    return view;
  }

  View output(int64_t rows, int64_t cols, DType dtype) {
    const View mirror = bench_.output(rows + 2 * guard_rows, cols, dtype);
    size_t room = mirror.bytes() + alignment;
    void* data = bench_.scratch(1, mirror.size() + alignment).data;
    const View whole =
        View::matrix(std::align(alignment, mirror.bytes(), data, room), mirror.dtype, mirror.rows, cols);
    bench_.launch(kernel::Copy{mirror, whole});
    returns_.push_back({whole, mirror});
    return whole.row_range({guard_rows, guard_rows + rows});
  }

  // Brings every operand to where the workbench compares it.
  void publish() {
    for (const kernel::Copy& copy : returns_) bench_.launch(copy);
  }

 private:
  static constexpr int64_t alignment = 16;
  static constexpr int64_t guard_rows = 4;  // Keeps the alignment for any count of heads.

  Workbench& bench_;
  std::vector<kernel::Copy> returns_;
};

// Query, key and value, or their gradients. `make` gives a matrix of some width.
Views projection(const Heads& heads, const std::function<View(int64_t cols)>& make) {
  const int64_t key_start = heads.query * heads.size;
  const int64_t key_cols = heads.key_value * heads.size;
  const View merged = make(key_start + 2 * key_cols);
  const View value = merged.col_range({key_start + key_cols, merged.cols});
  if (heads.merged == Merged::value_only) return {make(key_start), make(key_cols), value};
  return {merged.col_range({0, key_start}), merged.col_range({key_start, key_start + key_cols}), value};
}

void run_both_passes(Workbench& bench, const Heads& heads, const std::vector<int64_t>& lengths) {
  Values offsets{0};
  for (const int64_t length : lengths) offsets.push_back(offsets.back() + static_cast<double>(length));
  const auto tokens = static_cast<int64_t>(offsets.back());
  const int64_t query_cols = heads.query * heads.size;

  AlignedOperands operands(bench);
  const Views inputs = projection(heads, [&](int64_t cols) { return operands.input(tokens, cols, 2); });
  const Views gradients =
      projection(heads, [&](int64_t cols) { return operands.output(tokens, cols, heads.dtype); });
  const kernel::AttentionBackward call{
      .forward = {.pattern = {.offsets = bench.indices(offsets),
                              .head_size = heads.size,
                              .group_size = heads.query / heads.key_value,
                              .causal = heads.causal,
                              .longest = *std::max_element(lengths.begin(), lengths.end())},
                  .query = inputs[0],
                  .key = inputs[1],
                  .value = inputs[2],
                  .output = operands.output(tokens, query_cols, heads.dtype),
                  .log_sum = operands.output(tokens, heads.query, DType::f32)},
      .output_gradient = operands.input(tokens, query_cols, 1),
      .query_gradient = gradients[0],
      .key_gradient = gradients[1],
      .value_gradient = gradients[2],
      .scratch = bench.scratch(tokens, heads.query)};
  // The references hold their operands in f64.
  if (inputs[0].dtype == heads.dtype) {
    ASSERT_EQ(cuda::cudnn::objection(cuda::cudnn::call_of(call), hopper), std::nullopt);
  }
  bench.launch(call.forward);
  bench.launch(call);
  operands.publish();
}

// The batches run in turn on one stream. One run is enough, as cuDNN's backward pass need not repeat its
// bits.
testing::AssertionResult matches(const Heads& heads, const std::vector<std::vector<int64_t>>& batches) {
  const Case run = [&](Workbench& bench) {
    for (const std::vector<int64_t>& lengths : batches) run_both_passes(bench, heads, lengths);
  };
  return matches_reference(run, tensor_cores, 1, Members::first, heads.dtype);
}

TEST(CudnnAttention, MatchesItsReferenceOnTheModelsHeads) {
  for (const Heads& heads : {Heads{9, 3, 64}, Heads{14, 2, 64, Merged::all, DType::f16}, Heads{6, 1, 128},
                             Heads{4, 2, 128, Merged::value_only, DType::f16}})
    EXPECT_TRUE(matches(heads, {{131, 1, 64, 257, 30}})) << heads.query << " heads";
}

TEST(CudnnAttention, MatchesItsReferenceWithoutGroupsOrMask) {
  EXPECT_TRUE(matches({2, 2, 64}, {{128, 128}}));
  EXPECT_TRUE(matches({4, 2, 80, Merged::all, DType::bf16, false}, {{70, 200, 3}}));
}

// The later batches use the first one's plans, and meet what it left in their scratch memory.
TEST(CudnnAttention, MatchesItsReferenceOnEmptyDocumentsAndShrinkingBatches) {
  EXPECT_TRUE(matches({4, 2, 64}, {{0, 300, 0, 0, 65, 2, 100, 0}, {17, 129}, {1}}));
}

// On Hopper this is past the workspace that a fixed order may take.
TEST(CudnnAttention, MatchesItsReferenceWhereOneDocumentDwarfsTheRest) {
  std::vector<int64_t> lengths(40, 3);
  lengths[7] = 1100;
  EXPECT_TRUE(matches({4, 2, 64}, {lengths}));
}

}  // namespace
}  // namespace troupe::test
