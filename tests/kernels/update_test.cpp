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

TEST(SumOfSquares, TakesBf16) {
  for (const int64_t size : {1, 33, 70001}) {
    EXPECT_TRUE(matches_reference(
        [&](Workbench& bench) {
          bench.launch(kernel::SumOfSquares{bench.random(1, size, 1e30, DType::bf16),
                                            bench.filled(1, 1, 3, DType::f64)});
        },
        {0, 1e-12}));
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
  on_reference_and_backends([](Workbench& bench) {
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
  });
}

TEST(PrepareUpdate, UnscalesByTheScaleThatTheGradientWasComputedWith) {
  on_reference_and_backends([](Workbench& bench) {
    UpdateState* state = bench.object(UpdateState{.loss_scale = 8, .clean_steps = 1});
    bench.launch(kernel::PrepareUpdate{.totals = bench.object(StepTotals{1, 32 * 32}),
                                       .state = state,
                                       .max_norm = 2,
                                       .scaler = {.window = 1}});
    const UpdateState after = bench.read_object(state);
    EXPECT_EQ(after.norm, 4);
    EXPECT_DOUBLE_EQ(after.gradient_scale, 2 / 4.000001 / 8);
    EXPECT_EQ(after.loss_scale, 16);
  });
}

TEST(PrepareUpdate, HoldsTheScheduleAfterASkippedStep) {
  on_reference_and_backends([](Workbench& bench) {
    UpdateState* state = bench.object(UpdateState{});
    const auto rate = [&](double squared_norm, int64_t expected_updates) {
      bench.launch(kernel::PrepareUpdate{.totals = bench.object(StepTotals{1, squared_norm}),
                                         .state = state,
                                         .learning_rate = 2,
                                         .expected_updates = expected_updates,
                                         .rate_after_skip = 1});
      return bench.read_object(state).learning_rate;
    };
    EXPECT_EQ(rate(1, 0), 2);
    EXPECT_EQ(rate(infinity, 1), 2);
    EXPECT_EQ(rate(1, 2), 1);
    EXPECT_EQ(rate(1, 2), 2);
  });
}

enum class Optimizer { adamw, rmsprop, sgd };

// A clipped step, a skipped one and a plain one. With a half type, each writes working weights of its own,
// and the skipped step must leave those as they were.
Case three_steps(Optimizer optimizer, int64_t size, Range decayed) {
  return [=](Workbench& bench) {
    UpdateState* state = bench.object(UpdateState{});
    const View weights = bench.random(1, size, 1, DType::f32);
    const View first = bench.filled(1, size, 0, DType::f32);
    const View second = bench.filled(1, size, 0, DType::f32);
    for (const double squared_norm : {16.0, not_a_number, 0.25}) {
      prepare(bench, state, {1, squared_norm}, 1);
      const View gradient =
          squared_norm > 0 ? bench.random(1, size, 1, DType::f32) : bench.output(1, size, DType::f32);
      const View working = is_half(bench.dtype()) ? bench.filled(1, size, 7) : View{};
      const kernel::UpdateTarget target{state, weights, gradient, decayed, 0.3, working};
      if (optimizer == Optimizer::adamw)
        bench.launch(kernel::AdamW{target, first, second, beta1, beta2, 1e-3});
      // With a smaller epsilon, the rounding of a gradient that nearly cancels its decay would decide the
      // step.
      if (optimizer == Optimizer::rmsprop) bench.launch(kernel::RmsProp{target, second, 0.9, 0.25});
      if (optimizer == Optimizer::sgd) bench.launch(kernel::Sgd{target});
    }
  };
}

TEST(UpdateRules, MatchTheirReferences) {
  for (const Optimizer optimizer : {Optimizer::adamw, Optimizer::rmsprop, Optimizer::sgd})
    EXPECT_TRUE(matches_in_every_type(three_steps(optimizer, 66001, {101, 50003}), few_roundings));
  EXPECT_TRUE(always_matches_reference(
      [] {
        return three_steps(static_cast<Optimizer>(any(0, 2)), any(0, 70),
                           Range{0, any(0, 80)}.shifted(any(-5, 30)));
      },
      few_roundings));
}

}  // namespace
}  // namespace troupe::test
