// The reference draws from the same random bits, so a back end that matches it draws the same ids as any
// other.
#include <cmath>
#include <numeric>

#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

View draw_ids(Workbench& bench, View logits, kernel::SampleTokens call) {
  Values keys(logits.rows);
  std::iota(keys.begin(), keys.end(), -5);
  call.logits = logits;
  call.keys = bench.indices(keys);
  call.drawn = bench.output(logits.rows, 2, DType::f64);
  bench.launch(call);
  return call.drawn;
}

// How often each id is drawn from these logits, under consecutive keys.
Values count_draws(Workbench& bench, const Values& logits, int64_t draws, const kernel::SampleTokens& call) {
  View rows = bench.matrix(1, std::ssize(logits), logits);
  rows.rows = draws;
  rows.stride = 0;
  Values counts(logits.size());
  for (const double id : bench.read(draw_ids(bench, rows, call).col_range({0, 1})))
    ++counts.at(static_cast<size_t>(id));
  return counts;
}

Values logs_of(Values weights) {
  for (double& weight : weights) weight = std::log(weight);
  return weights;
}

TEST(SampleTokens, MatchesItsReference) {
  EXPECT_TRUE(always_matches_reference([]() -> Case {
    const kernel::SampleTokens call{.temperature = any(0, 4) == 1 ? 0 : static_cast<float>(any(2, 8)) / 4,
                                    .top_k = any_flag() ? any(0, 50) : 0,
                                    .top_p = any_flag() ? 0.013F + static_cast<float>(any(0, 9)) / 10 : 1,
                                    .cap = any_flag() ? 3.0F : 0};
    return [call, rows = any(0, 4), ids = any(1, 300)](Workbench& bench) {
      draw_ids(bench, bench.random(rows, ids, 4), call);
    };
  }));
}

TEST(SampleTokens, MatchesItsReferenceOnALargeVocabulary) {
  for (const kernel::SampleTokens& call :
       {kernel::SampleTokens{}, {.temperature = 0}, {.temperature = 0.5F, .top_k = 9000, .top_p = 0.6F}}) {
    const Case run = [&](Workbench& bench) { draw_ids(bench, bench.random(2, 20011, 4), call); };
    // An id is a whole number, which no relative tolerance may blur.
    for (const DType dtype : {DType::f32, DType::bf16})
      EXPECT_TRUE(matches_reference(run, {2e-5, 0}, 1, Members::all, dtype));
  }
}

TEST(SampleTokens, FollowsTheDistribution) {
  constexpr int64_t draws = 2000;
  constexpr double rarely_exceeded = 24.3;  // By chi-square with 7 degrees of freedom: once in a thousand.
  const Values roots{3, 1, 6, 2, 0, 5, 4, 1.5, 7};
  const double sum = std::inner_product(roots.begin(), roots.end(), roots.begin(), 0.0);
  on_reference_and_backends([&](Workbench& bench) {
    const Values counts = count_draws(bench, logs_of(roots), draws, {.temperature = 0.5F});
    double chi_square = 0;
    for (size_t id = 0; id < roots.size(); ++id) {
      const double expected = draws * roots[id] * roots[id] / sum;
      if (expected > 0) chi_square += std::pow(counts[id] - expected, 2) / expected;
    }
    EXPECT_LT(chi_square, rarely_exceeded);
    EXPECT_EQ(counts[4], 0);
  });
}

TEST(SampleTokens, DrawsJustTheIdsThatItsLimitsKeep) {
  const std::pair<kernel::SampleTokens, std::vector<bool>> cases[] = {
      {{.top_k = 1}, {false, false, true, false, false}},
      {{.top_k = 3}, {true, false, true, true, true}},  // Equals stay together.
      {{.top_p = 0.5F}, {false, false, true, false, true}},
      {{.top_p = 0}, {false, false, true, false, false}},
      {{.top_k = 2, .top_p = 0.5F}, {false, false, true, false, false}},  // A share of what top_k leaves.
      {{.top_k = 99}, {true, true, true, true, true}}};
  on_reference_and_backends([&](Workbench& bench) {
    for (const auto& [call, kept] : cases) {
      std::vector<bool> drawn;
      for (const double count : count_draws(bench, logs_of({3, 2.5, 6, 3, 4}), 50, call))
        drawn.push_back(count > 0);
      EXPECT_EQ(drawn, kept) << call.top_k << ", " << call.top_p;
    }
  });
}

TEST(SampleTokens, TakesTheFirstOfTheLargestLogitsAtTemperatureZero) {
  Values logits(700, -infinity);
  logits[650] = logits[301] = logits[300] = 2;
  on_reference_and_backends([&](Workbench& bench) {
    const View drawn = draw_ids(bench, bench.matrix(1, 700, logits), {.temperature = 0});
    EXPECT_TRUE(near(bench.read(drawn), {300, -std::log(3)}));
  });
}

TEST(SampleTokens, TakesATemperatureWhoseInverseOverflows) {
  on_reference_and_backends([&](Workbench& bench) {
    const View drawn = draw_ids(bench, bench.matrix(1, 3, {-9, 9, 8}), {.temperature = 2e-39F});
    EXPECT_TRUE(near(bench.read(drawn), {1, 0}));
  });
}

TEST(SampleTokens, ReportsARowThatHasNoDistribution) {
  const Values logits{1,         not_a_number, 2,         1,         2, infinity,
                      -infinity, -infinity,    -infinity, -infinity, 5, -infinity};
  for (const DType dtype : float_types) {
    on_reference_and_backends(
        [&](Workbench& bench) {
          for (const float temperature : {0.0F, 1.0F}) {
            const View drawn =
                draw_ids(bench, bench.matrix(4, 3, logits), {.temperature = temperature, .top_k = 2});
            EXPECT_TRUE(near(bench.read(drawn), {0, not_a_number, 0, not_a_number, 0, not_a_number, 1, 0}));
          }
        },
        dtype);
  }
}

}  // namespace
}  // namespace troupe::test
