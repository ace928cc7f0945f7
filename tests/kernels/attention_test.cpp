#include <cmath>
#include <numeric>

#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

// Tensor cores multiply in the half type, so the probabilities and the scores' gradients may be rounded to
// it. The backward pass also reads the rounded output, where the reference has the exact one.
constexpr Tolerance tensor_cores{.inner_roundings = 3};

testing::AssertionResult matches(const Case& run) { return matches_in_every_type(run, tensor_cores); }

struct Batch {
  std::vector<int64_t> lengths;
  int64_t heads = 1;
  int64_t head_size = 8;
  int64_t group_size = 1;
  int64_t group_offset = 0;
  bool causal = true;
  int64_t earlier_keys = 0;
  int64_t unread_key_heads = 0;

  int64_t tokens() const { return std::accumulate(lengths.begin(), lengths.end(), int64_t{0}); }
  Shape queries() const { return {tokens(), heads * head_size}; }
  Shape keys() const {
    return {tokens() + earlier_keys,
            (ceil_div(heads + group_offset, group_size) + unread_key_heads) * head_size};
  }
};

// `inputs` are the query, the key and the value.
kernel::Attention attend(Workbench& bench, const Batch& batch, const Views& inputs) {
  Values offsets{0};
  for (const int64_t length : batch.lengths) offsets.push_back(offsets.back() + static_cast<double>(length));
  const kernel::Attention call{.pattern = {bench.indices(offsets), batch.head_size, batch.group_size,
                                           batch.group_offset, batch.causal},
                               .query = inputs[0],
                               .key = inputs[1],
                               .value = inputs[2],
                               .output = bench.output(batch.tokens(), inputs[0].cols),
                               .log_sum = bench.output(batch.tokens(), batch.heads, DType::f32)};
  bench.launch(call);
  return call;
}

Views differentiate(Workbench& bench, const kernel::Attention& forward, View incoming) {
  Views gradients;
  for (const View& input : {forward.query, forward.key, forward.value})
    gradients.push_back(bench.output(input.rows, input.cols));
  bench.launch(kernel::AttentionBackward{forward, incoming, gradients[0], gradients[1], gradients[2],
                                         bench.scratch(forward.log_sum.rows, forward.log_sum.cols)});
  return gradients;
}

Views random_inputs(Workbench& bench, const Batch& batch) {
  const Shape keys = batch.keys();
  return {bench.random(batch.tokens(), batch.queries().cols, 2), bench.random(keys.rows, keys.cols, 2),
          bench.random(keys.rows, keys.cols)};
}

Case both_passes(const Batch& batch) {
  return [=](Workbench& bench) {
    const kernel::Attention forward = attend(bench, batch, random_inputs(bench, batch));
    differentiate(bench, forward, bench.random(batch.tokens(), batch.queries().cols));
  };
}

TEST(Attention, MatchesItsReference) {
  const auto draw = [] {
    Batch batch{
        .heads = any(1, 5), .head_size = 2 * any(1, 10), .group_size = any(1, 4), .causal = any_flag()};
    batch.group_offset = any(0, batch.group_size - 1);
    for (int64_t left = any(1, 4); left > 0; --left) batch.lengths.push_back(any(0, 50));
    return both_passes(batch);
  };
  EXPECT_TRUE(always_matches_reference(draw, tensor_cores, Members::all));
}

TEST(Attention, MatchesItsReferenceAtUsualHeadSizes) {
  for (const int64_t size : {32, 48, 64, 80, 128, 258})
    EXPECT_TRUE(matches(both_passes({.lengths = {70, 9}, .heads = 2, .head_size = size, .group_size = 2})))
        << size;
}

TEST(Attention, MatchesItsReferenceOnDocumentsThatSpanTasks) {
  for (const bool causal : {true, false}) {
    EXPECT_TRUE(matches(both_passes({.lengths = {3, 0, 317, 64, 1, 130},
                                     .heads = 4,
                                     .head_size = 6,
                                     .group_size = 3,
                                     .group_offset = 1,
                                     .causal = causal})));
  }
}

TEST(Attention, MatchesItsReferenceOnManyShortDocuments) {
  Batch batch{.heads = 8, .head_size = 4, .group_size = 4};
  for (int64_t document = 0; document < 300; ++document) batch.lengths.push_back(document % 8);
  EXPECT_TRUE(matches(both_passes(batch)));
}

TEST(Attention, TakesAGroupWiderThanATask) {
  EXPECT_TRUE(matches(both_passes({.lengths = {3, 2}, .heads = 150, .head_size = 2, .group_size = 150})));
}

TEST(Attention, TreatsQueriesAsTheLastTokensWhenThereAreMoreKeys) {
  for (const int64_t queries : {1, 5, 70}) {
    for (const int64_t earlier : {1, 63, 200})
      EXPECT_TRUE(
          matches(both_passes({.lengths = {queries}, .heads = 4, .group_size = 2, .earlier_keys = earlier})));
  }
}

TEST(Attention, TakesNoTokensNoHeadsAndUnreadHeads) {
  EXPECT_TRUE(matches(both_passes({.lengths = {}})));
  EXPECT_TRUE(matches(both_passes({.lengths = {5}, .heads = 0})));
  EXPECT_TRUE(matches(both_passes({.lengths = {5}, .heads = 2, .unread_key_heads = 1})));
}

// Scores climb or fall by 16 per key, so every tile moves the maximum far past what exp can span.
TEST(Attention, SurvivesScoresThatWouldOverflow) {
  const Batch batch{.lengths = {150}, .head_size = 4};
  Values keys;
  for (int key = 0; key < 150; ++key) keys.insert(keys.end(), 4, key);
  for (const double query : {8, -8}) {
    EXPECT_TRUE(matches([&](Workbench& bench) {
      attend(bench, batch, {bench.filled(150, 4, query), bench.matrix(150, 4, keys), bench.random(150, 4)});
    }));
  }
}

TEST(Attention, PropagatesWhatIsNotFinite) {
  const Batch batch{.lengths = {70}, .head_size = 2};
  const auto spoiled = [](const Values& values) {
    return !std::isfinite(std::accumulate(values.begin(), values.end(), 0.0));
  };
  const auto check = [&](const Backend& backend, DType dtype) {
    SCOPED_TRACE(name_of(dtype));
    for (const double poison : {not_a_number, infinity}) {
      for (int operand = 0; operand < 3; ++operand) {
        Workbench bench(&backend, 1, dtype);
        const Views inputs = random_inputs(bench, batch);
        bench.launch(kernel::Copy{bench.filled(1, 2, poison), inputs[operand].row_range({20, 21})});
        const kernel::Attention forward = attend(bench, batch, inputs);
        EXPECT_TRUE(spoiled(bench.read(forward.output))) << operand;
        EXPECT_TRUE(spoiled(bench.read(differentiate(bench, forward, bench.random(70, 2))[0]))) << operand;
        // The poison now lies in the thread's scratch, from where it must not return.
        const kernel::Attention clean = attend(bench, batch, random_inputs(bench, batch));
        for (const View& gradient : differentiate(bench, clean, bench.random(70, 2)))
          EXPECT_FALSE(spoiled(bench.read(gradient)));
      }
    }
  };
  for (const DType dtype : float_types)
    for_each_backend([&](const Backend& backend) { check(backend, dtype); });
}

TEST(Attention, HasTheRightDerivative) {
  for (const bool causal : {true, false}) {
    const Batch batch{.lengths = {5, 1, 3},
                      .heads = 3,
                      .head_size = 4,
                      .group_size = 2,
                      .group_offset = 1,
                      .causal = causal};
    EXPECT_TRUE(matches_differences({
        .inputs = {batch.queries(), batch.keys(), batch.keys()},
        .forward = [&](Workbench& bench, const Views& inputs) { return attend(bench, batch, inputs).output; },
        .backward =
            [&](Workbench& bench, const Views& inputs, View incoming) {
              return differentiate(bench, attend(bench, batch, inputs), incoming);
            },
    }));
  }
}

}  // namespace
}  // namespace troupe::test
