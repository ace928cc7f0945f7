#include <cmath>
#include <numeric>
#include <utility>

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
  int64_t unread_key_heads = 0;
  int64_t window = 0;
  float rate = 0;
  int64_t first_head = 0;
  float scale = 0;
  float cap = 0;
  bool sinks = false;

  int64_t tokens() const { return std::accumulate(lengths.begin(), lengths.end(), int64_t{0}); }
  Shape queries() const { return {tokens(), heads * head_size}; }
  Shape keys() const {
    return {tokens(), (ceil_div(heads + group_offset, group_size) + unread_key_heads) * head_size};
  }
};

// `inputs` are the query, the key, the value and any sinks.
kernel::Attention attend(Workbench& bench, const Batch& batch, const Views& inputs) {
  Values offsets{0};
  for (const int64_t length : batch.lengths) offsets.push_back(offsets.back() + static_cast<double>(length));
  // The same on every workbench, as finite differences need.
  Values keys(batch.tokens());
  std::iota(keys.begin(), keys.end(), -3);
  const kernel::Attention call{
      .pattern = {.offsets = bench.indices(offsets),
                  .head_size = batch.head_size,
                  .group_size = batch.group_size,
                  .group_offset = batch.group_offset,
                  .causal = batch.causal,
                  .window = batch.window,
                  .noise = {batch.rate > 0 ? bench.indices(keys) : View{}, 7, batch.rate},
                  .first_head = batch.first_head,
                  .scale = batch.scale,
                  .cap = batch.cap},
      .query = inputs[0],
      .key = inputs[1],
      .value = inputs[2],
      .output = bench.output(batch.tokens(), inputs[0].cols),
      .log_sum = bench.output(batch.tokens(), batch.heads, DType::f32),
      .sinks = batch.sinks ? inputs[3] : View{}};
  bench.launch(call);
  return call;
}

Views differentiate(Workbench& bench, const kernel::Attention& forward, View incoming,
                    View sink_gradient = {}) {
  Views gradients;
  for (const View& input : {forward.query, forward.key, forward.value})
    gradients.push_back(bench.output(input.rows, input.cols));
  bench.launch(kernel::AttentionBackward{forward, incoming, gradients[0], gradients[1], gradients[2],
                                         bench.scratch(forward.log_sum.rows, forward.log_sum.cols),
                                         sink_gradient});
  if (sink_gradient.present()) gradients.push_back(sink_gradient);
  return gradients;
}

Views random_inputs(Workbench& bench, const Batch& batch) {
  const Shape keys = batch.keys();
  Views inputs{bench.random(batch.tokens(), batch.queries().cols, 2), bench.random(keys.rows, keys.cols, 2),
               bench.random(keys.rows, keys.cols)};
  if (batch.sinks) inputs.push_back(bench.random(1, batch.heads, 3));
  return inputs;
}

Case both_passes(const Batch& batch) {
  return [=](Workbench& bench) {
    const kernel::Attention forward = attend(bench, batch, random_inputs(bench, batch));
    const View incoming = bench.random(batch.tokens(), batch.queries().cols);
    if (!batch.sinks) {
      differentiate(bench, forward, incoming);
      return;
    }
    // The sinks' gradient is f32, but comes from the rounded output. So it is judged in the output's type.
    const View sum = bench.scratch(1, batch.heads);
    bench.launch(kernel::Copy{bench.random(1, batch.heads), sum});
    differentiate(bench, forward, incoming, sum);
    bench.launch(kernel::Copy{sum, bench.output(1, batch.heads)});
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

TEST(Attention, MatchesItsReferenceWithAWindowOrDropout) {
  const auto draw = [] {
    Batch batch{
        .heads = any(1, 4), .head_size = 2 * any(1, 6), .group_size = any(1, 3), .causal = any(0, 2) != 1};
    batch.group_offset = any(0, batch.group_size - 1);
    for (int64_t left = any(1, 3); left > 0; --left) batch.lengths.push_back(any(0, 50));
    batch.window = any(0, 40);
    if (any_flag()) batch.rate = static_cast<float>(any(1, 5)) / 10;
    batch.first_head = any(0, 9);
    return both_passes(batch);
  };
  EXPECT_TRUE(always_matches_reference(draw, tensor_cores, Members::all));
}

TEST(Attention, MatchesItsReferenceWithAScaleACapOrSinks) {
  const auto draw = [] {
    Batch batch{
        .heads = any(1, 4), .head_size = 2 * any(1, 5), .group_size = any(1, 3), .causal = any_flag()};
    batch.group_offset = any(0, batch.group_size - 1);
    for (int64_t left = any(1, 2); left > 0; --left) batch.lengths.push_back(any(0, 40));
    if (any_flag()) batch.window = any(1, 30);
    if (any_flag()) batch.rate = 0.2F;
    batch.scale = static_cast<float>(any(0, 6)) / 10;
    if (any_flag()) batch.cap = static_cast<float>(any(1, 60)) / 4;
    batch.sinks = any_flag();
    return both_passes(batch);
  };
  EXPECT_TRUE(always_matches_reference(draw, tensor_cores));
}

TEST(Attention, MatchesItsReferenceWithEveryOptionAcrossTasks) {
  for (const bool causal : {true, false}) {
    EXPECT_TRUE(matches(both_passes({.lengths = {3, 0, 200, 70},
                                     .heads = 3,
                                     .head_size = 4,
                                     .group_size = 2,
                                     .group_offset = 1,
                                     .causal = causal,
                                     .window = 90,
                                     .rate = 0.1F,
                                     .scale = 0.75F,
                                     .cap = 2,
                                     .sinks = true})));
  }
}

TEST(Attention, MatchesItsReferenceOnGemmasHeads) {
  EXPECT_TRUE(matches(both_passes({.lengths = {35, 3}, .head_size = 256, .scale = 0.08F, .cap = 50})));
  EXPECT_TRUE(matches(both_passes({.lengths = {35, 3}, .heads = 2, .head_size = 512, .group_size = 2})));
}

TEST(Attention, MatchesItsReferenceWithWindowsAroundATile) {
  for (const int64_t window : {int64_t{1}, int64_t{64}, int64_t{65}, int64_t{150}, INT64_MAX}) {
    EXPECT_TRUE(matches(both_passes(
        {.lengths = {3, 0, 280, 70}, .heads = 2, .head_size = 4, .group_size = 2, .window = window})))
        << window;
  }
}

TEST(Attention, MatchesItsReferenceWithWindowsToBothSides) {
  for (const int64_t window : {int64_t{1}, int64_t{65}, INT64_MAX}) {
    EXPECT_TRUE(
        matches(both_passes({.lengths = {3, 0, 210, 30}, .head_size = 4, .causal = false, .window = window})))
        << window;
  }
  EXPECT_TRUE(matches(both_passes({.lengths = {140}, .causal = false, .window = 20})));
}

// Equal scores make each denominator the count of the keys seen, plus the sink's term.
TEST(Attention, CountsTheKeysToBothSidesAndAnUnscaledUncappedSink) {
  const Batch batch{.lengths = {6}, .causal = false, .window = 3, .scale = 5, .cap = 0.5F, .sinks = true};
  Values log_sums;
  for (const int keys : {3, 4, 5, 5, 4, 3}) log_sums.push_back(std::log(keys + std::exp(2)));
  on_reference_and_backends([&](Workbench& bench) {
    const kernel::Attention call = attend(
        bench, batch, {bench.filled(6, 8, 0), bench.random(6, 8), bench.random(6, 8), bench.filled(1, 1, 2)});
    EXPECT_TRUE(near(bench.read(call.log_sum), log_sums));
  });
}

// These sinks are f32 in every type, and frozen.
TEST(Attention, TakesSinksThatWeighNothingOrEverything) {
  const Batch batch{.lengths = {70, 5}, .heads = 3, .window = 3, .sinks = true};
  EXPECT_TRUE(matches([&](Workbench& bench) {
    Views inputs = random_inputs(bench, batch);
    inputs[3] = bench.matrix(1, 3, {-infinity, -200, 200}, DType::f32);
    differentiate(bench, attend(bench, batch, inputs), bench.random(75, batch.queries().cols));
  }));
}

TEST(Attention, CapsScoresThatWouldOverflow) {
  const Batch batch{.lengths = {70}, .head_size = 4, .scale = 1000, .cap = 3};
  for (const double query : {100, -100}) {
    EXPECT_TRUE(matches([&](Workbench& bench) {
      attend(bench, batch, {bench.filled(70, 4, query), bench.filled(70, 4, 50), bench.random(70, 4)});
    }));
  }
}

TEST(Attention, KeepsANanThroughTheCap) {
  const Batch batch{.lengths = {1}, .cap = 3};
  EXPECT_TRUE(matches([&](Workbench& bench) {
    attend(bench, batch, {bench.filled(1, 8, not_a_number), bench.random(1, 8), bench.random(1, 8)});
  }));
}

TEST(Attention, MatchesItsReferenceWithDropoutAcrossTasksAndOnWideHeads) {
  for (const bool causal : {true, false}) {
    EXPECT_TRUE(matches(both_passes({.lengths = {3, 0, 170, 70},
                                     .heads = 3,
                                     .head_size = 4,
                                     .group_size = 2,
                                     .causal = causal,
                                     .window = causal ? 100 : 0,
                                     .rate = 0.1F,
                                     .first_head = 5})));
  }
  EXPECT_TRUE(matches(both_passes({.lengths = {9, 60}, .head_size = 130, .rate = 0.25F})));
}

// Equal scores and one-hot values make the output the weights themselves.
TEST(Attention, DropsTheSameWeightsInAnyPartOfTheHeadsAndDocuments) {
  constexpr int64_t length = 16;
  constexpr int64_t heads = 3;
  constexpr Range last{5, 5 + length};
  const Batch batch{.lengths = {5, length},
                    .heads = heads,
                    .head_size = length,
                    .group_size = heads,
                    .causal = false,
                    .rate = 0.5F};
  Values one_hot(last.end * length);
  for (int64_t key = 0; key < length; ++key) one_hot[(last.begin + key) * length + key] = 1;
  on_reference_and_backends([&](Workbench& bench) {
    const kernel::Attention whole =
        attend(bench, batch,
               {bench.filled(last.end, heads * length, 0), bench.random(last.end, length),
                bench.matrix(last.end, length, one_hot)});
    EXPECT_TRUE(near(bench.read(whole.log_sum.row_range(last)), Values(length * heads, std::log(length))));
    Values earlier;
    for (int64_t head = 0; head < heads; ++head) {
      const Range cols = Range{head, head + 1}.scaled(length);
      kernel::Attention part{whole.pattern,
                             whole.query.row_range(last).col_range(cols),
                             whole.key.row_range(last),
                             whole.value.row_range(last),
                             bench.output(length, length),
                             bench.output(length, 1)};
      part.pattern.offsets = bench.indices({0, length});
      part.pattern.noise.keys = whole.pattern.noise.keys.row_range(last);
      part.pattern.first_head = head;
      bench.launch(part);
      const Values weights = bench.read(part.output);
      EXPECT_TRUE(near(weights, bench.read(whole.output.row_range(last).col_range(cols))));
      EXPECT_NEAR(std::count(weights.begin(), weights.end(), 0), 128, 40);
      EXPECT_NEAR(*std::max_element(weights.begin(), weights.end()), 2.0 / length, 1e-7);
      EXPECT_NE(weights, std::exchange(earlier, weights));
    }
  });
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

TEST(Attention, TakesNoTokensNoHeadsAndUnreadHeads) {
  EXPECT_TRUE(matches(both_passes({.lengths = {}})));
  EXPECT_TRUE(matches(both_passes({.lengths = {5}, .heads = 0})));
  EXPECT_TRUE(matches(both_passes({.lengths = {5}, .heads = 0, .unread_key_heads = 1, .sinks = true})));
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
  for (Batch batch : {Batch{},
                      {.causal = false},
                      {.window = 2},
                      {.window = 3, .rate = 0.3F},
                      {.causal = false, .rate = 0.3F},
                      {.causal = false, .window = 2, .scale = 1.5F},
                      {.cap = 0.4F},
                      {.sinks = true},
                      {.causal = false, .window = 3, .rate = 0.3F, .scale = 2, .cap = 1, .sinks = true}}) {
    batch.lengths = {5, 1, 3};
    batch.heads = 3;
    batch.head_size = 4;
    batch.group_size = 2;
    batch.group_offset = 1;
    std::vector<Shape> shapes{batch.queries(), batch.keys(), batch.keys()};
    if (batch.sinks) shapes.push_back({1, batch.heads});
    EXPECT_TRUE(matches_differences({
        .inputs = shapes,
        .forward = [&](Workbench& bench, const Views& inputs) { return attend(bench, batch, inputs).output; },
        .backward =
            [&](Workbench& bench, const Views& inputs, View incoming) {
              return differentiate(bench, attend(bench, batch, inputs), incoming,
                                   batch.sinks ? bench.filled(1, batch.heads, 0) : View{});
            },
    }));
  }
}

}  // namespace
}  // namespace troupe::test
