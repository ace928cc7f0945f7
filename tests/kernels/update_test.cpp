#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

using kernel::StepTotals;
using kernel::UpdateState;

constexpr double beta1 = 0.9;
constexpr double beta2 = 0.999;

// The second moments are small, and each step rounds a weight only twice.
constexpr Tolerance few_roundings{.absolute = 3e-7, .relative = 1e-6};

void prepare(Workbench& bench, UpdateState* state, StepTotals totals, double max_norm) {
  bench.launch(kernel::PrepareUpdate{bench.object(totals), state, max_norm, 0.125, beta1, beta2});
}

TEST(SumOfSquares, MatchesItsReferenceInDoublePrecision) {
  for (const int64_t size : {0, 1, 15, 33, 70001}) {
    for (const double scale : {1.0, 1e30}) {
      EXPECT_TRUE(matches_reference(
          [&](Workbench& bench) {
            bench.launch(
                kernel::SumOfSquares{bench.random(1, size, scale), bench.filled(1, 1, 3, DType::f64)});
          },
          {0, 1e-12}));
    }
  }
}

TEST(SumOfSquares, PropagatesWhatIsNotFinite) {
  for (const double poison : {not_a_number, -infinity}) {
    EXPECT_TRUE(matches_reference([&](Workbench& bench) {
      Values values = bench.draw(40);
      values[7] = poison;
      bench.launch(kernel::SumOfSquares{bench.matrix(1, 40, values), bench.filled(1, 1, 0, DType::f64)});
    }));
  }
}

TEST(PrepareUpdate, ClipsCountsAndSkips) {
  const auto check = [](const Backend* backend) {
    Workbench bench(backend);
    UpdateState* state = bench.object(UpdateState{});
    const auto step = [&](StepTotals totals, double max_norm) {
      prepare(bench, state, totals, max_norm);
      return bench.read_object(state);
    };
    EXPECT_DOUBLE_EQ(step({1, 16}, 2).gradient_scale, 2 / 4.000001);
    EXPECT_EQ(step({1, 16}, 5).gradient_scale, 1);
    EXPECT_NE(step({not_a_number, 16}, 2).skip, 0);
    EXPECT_NE(step({1, infinity}, 0).skip, 0);
    const UpdateState last = step({1, 16}, 0);
    EXPECT_EQ(last.updates, 3);
    EXPECT_EQ(last.skip, 0);
    EXPECT_TRUE(near({last.gradient_scale, last.learning_rate, last.first_correction, last.second_correction},
                     {1, 0.125, 0.271, 0.002997001}, {1e-15, 0}));
  };
  check(nullptr);
  for_each_backend([&](const Backend& backend) { check(&backend); });
}

// A clipped step, a skipped one and a plain one.
Case three_steps(bool adamw, int64_t size, Range decayed) {
  return [=](Workbench& bench) {
    UpdateState* state = bench.object(UpdateState{});
    const View weights = bench.random(1, size);
    const View first = bench.filled(1, size, 0);
    const View second = bench.filled(1, size, 0);
    for (const double squared_norm : {16.0, not_a_number, 0.25}) {
      prepare(bench, state, {1, squared_norm}, 1);
      const View gradient = squared_norm > 0 ? bench.random(1, size) : bench.filled(1, size, not_a_number);
      const kernel::UpdateTarget target{state, weights, gradient, decayed, 0.3};
      bench.launch(adamw ? KernelCall(kernel::AdamW{target, first, second, beta1, beta2, 1e-3})
                         : kernel::Sgd{target});
    }
  };
}

TEST(UpdateRules, MatchTheirReferences) {
  for (const bool adamw : {true, false})
    EXPECT_TRUE(matches_reference(three_steps(adamw, 66001, {101, 50003}), few_roundings));
  EXPECT_TRUE(always_matches_reference(
      [] {
        return three_steps(any_flag(), any(0, 70), Range{0, any(0, 80)}.shifted(any(-5, 30)));
      },
      few_roundings));
}

}  // namespace
}  // namespace troupe::test
