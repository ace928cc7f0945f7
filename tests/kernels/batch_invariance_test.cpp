// Each seed draws other neighbours for a document, and every other seed spoils them.
#include <numeric>

#include "tests/kernels/company.hpp"
#include "tests/kernels/delta_batch.hpp"

namespace troupe::test {
namespace {

// Each type meets both sound and spoilt neighbours within four seeds.
DType type_for(uint32_t seed) { return seed / 2 % 2 == 0 ? DType::f32 : DType::bf16; }

Views outputs_like(Workbench& bench, Views views) {
  for (View& view : views) view = bench.output(view.rows, view.cols);
  return views;
}

TEST(BatchInvariance, HoldsForMatmuls) {
  for (uint32_t seed = 0; seed < 8; ++seed) {
    const Company company(seed, 1 + seed % 3 * 2, 50);
    const bool transposed = seed < 4;
    const bool aligned = seed % 3 > 0;
    EXPECT_TRUE(ignores_company(linear_layer(aligned ? 24 : 19, aligned ? 136 : 133, transposed, aligned),
                                company, type_for(seed)))
        << seed;
    EXPECT_TRUE(ignores_company(packed_layer(24, 136, transposed), company, type_for(seed))) << seed;
    EXPECT_TRUE(ignores_company(adapter_gradients(40, aligned ? 8 : 1 + seed, aligned), Company(seed, 37, 50),
                                type_for(seed)))
        << seed;
  }
}

CompanyCase attention_passes(kernel::AttentionPattern pattern, bool has_sinks, bool as_a_job = false) {
  return [=](Workbench& bench, Company& company) {
    if (as_a_job) bench.act_as_a_job();
    const int64_t heads = pattern.group_size;
    const Views inputs{company.rows(bench, heads * pattern.head_size), company.rows(bench, pattern.head_size),
                       company.rows(bench, pattern.head_size)};
    kernel::Attention forward{pattern,
                              inputs[0],
                              inputs[1],
                              inputs[2],
                              bench.output(company.tokens(), inputs[0].cols),
                              bench.output(company.tokens(), heads, DType::f32),
                              has_sinks ? bench.random(1, heads) : View{}};
    forward.pattern.offsets = company.offsets(bench);
    forward.pattern.longest = company.longest();
    if (pattern.noise.rate > 0) forward.pattern.noise.keys = company.indices(bench, INT32_MAX);
    bench.launch(forward);
    const Views gradients = outputs_like(bench, inputs);
    bench.launch(kernel::AttentionBackward{forward, company.rows(bench, inputs[0].cols), gradients[0],
                                           gradients[1], gradients[2],
                                           bench.scratch(company.tokens(), heads)});
    return company.of_watched({forward.output, forward.log_sum, gradients[0], gradients[1], gradients[2]});
  };
}

TEST(BatchInvariance, HoldsForAttention) {
  for (uint32_t seed = 0; seed < 8; ++seed) {
    kernel::AttentionPattern pattern{.head_size = 12, .group_size = 1 + seed % 2};
    if (seed >= 4)
      pattern = {.head_size = 8, .causal = seed % 2 == 0, .window = 20, .noise = {.rate = 0.1F}, .cap = 3};
    const Company company(seed, seed % 3 == 2 ? 133 : 5 + 9 * seed, 40);
    EXPECT_TRUE(ignores_company(attention_passes(pattern, seed >= 4), company, type_for(seed))) << seed;
  }
}

TEST(BatchInvariance, AttentionStillMatchesItsReference) {
  const BatchInvariant mode;
  const Case run = [](Workbench& bench) {
    Company company(1, 130, 20);
    attention_passes({.head_size = 8, .group_size = 2}, true, bench.dtype() != DType::f32)(bench, company);
  };
  EXPECT_TRUE(matches_reference(run, {}, 1, Members::first));
  EXPECT_TRUE(matches_reference(run, {.inner_roundings = 4}, 1, Members::first, DType::bf16));
}

// A sequence for each document, whose query is its first token's.
Views attention_from_cache(Workbench& bench, Company& company) {
  constexpr int64_t size = 8;
  const std::vector<int64_t> lengths = company.lengths();
  const int64_t most_pages = ceil_div(company.longest(), kernel::cache_page_size);
  const int64_t room = most_pages * kernel::cache_page_size;
  Values places;
  Values spans;
  Values firsts;
  for (int64_t index = 0; index < std::ssize(lengths); ++index) {
    firsts.push_back(lengths[index] > 0 ? static_cast<double>(places.size()) : 0);
    spans.insert(spans.end(), {0, static_cast<double>(std::max<int64_t>(lengths[index], 1))});
    for (int64_t place = 0; place < lengths[index]; ++place)
      places.push_back(static_cast<double>(index * room + place));
  }
  const int64_t count = std::ssize(lengths);
  Values pages(count * most_pages);
  std::iota(pages.begin(), pages.end(), 0);
  const auto half = [&] {
    return bench.scratch(1, count * room * size, bench.dtype()).reshaped(count * room, size);
  };
  const kernel::KeyValueCache cache{half(), half()};
  const View query = bench.output(count, 2 * size);
  const View output = bench.output(count, 2 * size);
  bench.launch(kernel::GatherRows{company.rows(bench, 2 * size), 0, bench.indices(firsts), query});
  bench.launch(kernel::FillCache{company.rows(bench, size), company.rows(bench, size), bench.indices(places),
                                 size, cache});
  bench.launch(kernel::CachedAttention{{.head_size = size, .group_size = 2, .longest = company.longest()},
                                       query,
                                       cache,
                                       bench.matrix(count, most_pages, pages, DType::i32),
                                       bench.matrix(count, 2, spans, DType::i32),
                                       output});
  return {output.row_range(Range{0, 1}.shifted(company.watched_index()))};
}

TEST(BatchInvariance, HoldsForAttentionOverTheCache) {
  for (uint32_t seed = 0; seed < 4; ++seed)
    EXPECT_TRUE(ignores_company(attention_from_cache, Company(seed, 30 + 100 * seed, 700), type_for(seed)))
        << seed;
}

Views token_kernels(Workbench& bench, Company& company) {
  constexpr int64_t width = 38;
  const int64_t tokens = company.tokens();
  const View x = company.rows(bench, width);
  const View y = company.rows(bench, width);
  const View weight = bench.random(1, width);
  Views results = outputs_like(bench, Views(8, x));
  bench.launch(kernel::RmsNorm{x, y, results[0], weight, 1e-5F, results[1]});
  bench.launch(kernel::RmsNormBackward{x, weight, 1e-5F, y, {}, results[2]});
  bench.launch(kernel::LayerNorm{x, {}, {}, weight, {}, 1e-5F, results[3]});
  bench.launch(kernel::LayerNormBackward{x, weight, 1e-5F, y, {}, results[4]});
  bench.launch(kernel::Gate{kernel::Function::silu, x, y, results[5]});
  bench.launch(kernel::GateBackward{kernel::Function::silu, x, y, y, results[6], results[7]});
  const View angles = bench.output(tokens, width, DType::f32);
  bench.launch(
      kernel::RopeAngles{company.indices(bench, 100), bench.random(1, width / 2, 1, DType::f32), 1, angles});
  bench.launch(kernel::Rope{y, angles, width});

  const View drawn = bench.output(tokens, 2, DType::f64);
  bench.launch(kernel::SampleTokens{x, company.indices(bench, INT32_MAX), drawn, 0.7F, 20, 0.9F});
  const View labels = company.indices(bench, width);
  const View statistics = bench.output(tokens, kernel::logit_statistics_width, DType::f32);
  const View moments = bench.output(tokens, 2, DType::f32);
  const View scores = bench.output(tokens, kernel::target_scores_width, DType::f32);
  bench.launch(kernel::LogitStatistics{x, 0, labels, statistics, {}, 0, moments});
  bench.launch(kernel::TargetScores{statistics, moments, width, scores});
  bench.launch(kernel::CrossEntropy{x, 0, labels, statistics, {}, true});
  results.insert(results.end(), {x, y, drawn, scores});
  return company.of_watched(results);
}

TEST(BatchInvariance, HoldsForNormsGatesRopeLossesAndSampling) {
  for (uint32_t seed = 0; seed < 4; ++seed)
    EXPECT_TRUE(ignores_company(token_kernels, Company(seed, 1 + seed, 9), type_for(seed))) << seed;
}

CompanyCase mixture_of_experts(bool is_packed) {
  return [=](Workbench& bench, Company& company) {
    constexpr int64_t experts = 3;
    constexpr int64_t choices = 2;
    constexpr int32_t width = 40;
    if (bench.dtype() != DType::f32) bench.act_as_a_job();
    const int64_t tokens = company.tokens();
    const int64_t slots = tokens * choices;
    const kernel::Routing routing{company.rows(bench, experts), choices};
    const View weights = bench.output(tokens, experts);
    const View offsets = bench.filled(experts + 1, 1, 0, DType::i32);
    const View owners = bench.filled(slots, 1, 0, DType::i32);
    const View places = bench.filled(tokens, choices, 0, DType::i32);
    bench.launch(kernel::Route{routing, true, weights});
    bench.launch(kernel::SortRoutes{weights, offsets, owners, places});

    const auto format =
        is_packed ? kernel::PackedFormat{kernel::Codes::nf4, false, width, 8} : kernel::PackedFormat{};
    const View matrices =
        is_packed ? bench.packed(format, experts * 2 * width) : bench.random(experts * 2 * width, width);
    kernel::ExpertGate gate{
        kernel::ExpertFunction::silu, offsets, owners, weights, bench.output(slots, 2 * width),
        bench.output(slots, width)};
    Views results{bench.output(tokens, width), bench.output(tokens, width), bench.output(tokens, experts)};
    bench.launch(kernel::GroupedMatmul{
        offsets, {company.rows(bench, width), owners}, matrices, true, gate.gate_up, {}, false, 1, format});
    bench.launch(gate);
    bench.launch(kernel::SumSlots{gate.output, places, results[0]});

    const View incoming = std::exchange(gate.output, {});
    const View outgoing = bench.output(slots, 2 * width);
    const View weight_gradient = bench.filled(tokens, experts, 0);
    bench.launch(kernel::ExpertGateBackward{gate, incoming, outgoing, weight_gradient});
    bench.launch(kernel::GroupedMatmul{offsets, {outgoing}, matrices, false, incoming, {}, false, 1, format});
    bench.launch(kernel::SumSlots{incoming, places, results[1]});
    bench.launch(kernel::RouteBackward{routing, true, weight_gradient, results[2]});
    return company.of_watched(results);
  };
}

TEST(BatchInvariance, HoldsForExperts) {
  for (const uint32_t seed : {0, 2, 5, 7})
    EXPECT_TRUE(ignores_company(mixture_of_experts(seed > 4), Company(seed, 1, 12), type_for(seed))) << seed;
}

Views delta_net(Workbench& bench, Company& company) {
  const DeltaBatch batch{company.lengths()};
  Views inputs;
  for (const Shape shape : batch.shapes())
    inputs.push_back(inputs.size() < 5 ? company.rows(bench, shape.cols) : bench.filled(1, shape.cols, -2));
  const View incoming = company.rows(bench, inputs[2].cols);
  Views results = batch.backward(bench, inputs, incoming, 0, true);
  results.resize(5);
  results.push_back(batch.forward(bench, inputs));

  const Views convolved = outputs_like(bench, {incoming, incoming});
  const View weight = bench.random(incoming.cols, kernel::largest_convolution_size);
  bench.launch(kernel::CausalConvolution{company.offsets(bench), inputs[2], weight, convolved[0]});
  bench.launch(
      kernel::CausalConvolutionBackward{company.offsets(bench), inputs[2], weight, incoming, convolved[1]});
  results.insert(results.end(), convolved.begin(), convolved.end());
  return company.of_watched(results);
}

TEST(BatchInvariance, HoldsForTheDeltaRuleAndItsConvolution) {
  for (const uint32_t seed : {0, 2, 4})
    EXPECT_TRUE(ignores_company(delta_net, Company(seed, seed == 4 ? 7 : 70, 60), type_for(seed))) << seed;
}

}  // namespace
}  // namespace troupe::test
