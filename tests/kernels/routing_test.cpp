#include <cmath>

#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

// Some columns of a wider matrix, whose others must stay as they are.
View among_other_columns(Workbench& bench, int64_t rows, int64_t cols) {
  return bench.random(rows, cols + 5).col_range({3, cols + 3});
}

// With `levels`, the logits take only about that many values, so that most choices are among equals.
Case routing_case(int64_t tokens, int64_t experts, int64_t choices, bool renormalises, bool balances,
                  int64_t levels = 0) {
  return [=](Workbench& bench) {
    Values logits = bench.draw(tokens * experts, levels > 0 ? static_cast<double>(levels) / 2 : 3);
    for (double& logit : logits) logit = levels > 0 ? std::round(logit) : logit;
    const kernel::Routing routing{bench.matrix(tokens, experts, logits), choices};
    const View counts = bench.filled(1, experts, 2, DType::f64);
    bench.launch(kernel::Route{routing, renormalises, among_other_columns(bench, tokens, experts)});
    bench.launch(kernel::TallyRoutes{routing, counts, bench.random(1, experts, 1, DType::f64)});
    bench.launch(kernel::RouteBackward{.routing = routing,
                                       .renormalises = renormalises,
                                       .weight_gradient = among_other_columns(bench, tokens, experts),
                                       .logit_gradient = bench.output(tokens, experts),
                                       .counts = balances ? counts : View{},
                                       .balance_scale = 3,
                                       .loss_scale = renormalises ? bench.object(4.0) : nullptr});
  };
}

TEST(Route, MatchesItsReference) {
  EXPECT_TRUE(matches_in_every_type(routing_case(301, 8, 2, true, true)));
  EXPECT_TRUE(matches_in_every_type(routing_case(37, 128, 8, false, true)));
  EXPECT_TRUE(matches_in_every_type(routing_case(9, 512, 10, true, false)));
  EXPECT_TRUE(matches_in_every_type(routing_case(9, 333, 4, false, true, 4)));
  EXPECT_TRUE(matches_in_every_type(routing_case(3, 37, 37, true, true)));
  EXPECT_TRUE(matches_in_every_type(routing_case(0, 4, 2, true, true)));
  EXPECT_TRUE(always_matches_reference([] {
    const int64_t experts = any(1, 70);
    return routing_case(any(0, 9), experts, any(1, std::min<int64_t>(experts, 9)), any_flag(), any_flag(),
                        any(0, 3));
  }));
}

TEST(Route, TakesTheFirstAmongEquals) {
  on_reference_and_backends([](Workbench& bench) {
    const View logits =
        bench.matrix(3, 4, {1, 1, 1, 1, -5, -0.0, 0, 0, -infinity, -infinity, 900, -infinity});
    const View weights = bench.output(3, 4);
    const View counts = bench.filled(1, 4, 0, DType::f64);
    bench.launch(kernel::Route{{logits, 2}, true, weights});
    bench.launch(kernel::TallyRoutes{{logits, 2}, counts, {}});
    EXPECT_TRUE(near(bench.read(weights), {0.5, 0.5, 0, 0, 0, 0.5, 0.5, 0, 0, 0, 1, 0}));
    EXPECT_EQ(bench.read(counts), (Values{2, 2, 2, 0}));
  });
}

TEST(Route, PassesOnANanWithinItsToken) {
  EXPECT_TRUE(matches_in_every_type([](Workbench& bench) {
    constexpr int64_t experts = 70;
    Values logits = bench.draw(4 * experts);
    logits[69] = logits[2 * experts + 33] = logits[2 * experts + 65] = not_a_number;
    logits[2 * experts + 40] = -not_a_number;
    logits[2 * experts + 1] = logits[3 * experts + 5] = infinity;
    const kernel::Routing routing{bench.matrix(4, experts, logits), 2};
    for (const bool renormalises : {false, true})
      bench.launch(kernel::Route{routing, renormalises, bench.output(4, experts)});
    bench.launch(kernel::TallyRoutes{routing, bench.filled(1, experts, 0, DType::f64), {}});
    bench.launch(kernel::RouteBackward{routing, false, bench.random(4, experts), bench.random(4, experts)});
  }));
}

TEST(RouteBackward, ReadsOnlyTheChosenExpertsGradients) {
  EXPECT_TRUE(matches_in_every_type([](Workbench& bench) {
    const kernel::Routing routing{bench.matrix(1, 4, {0.5, -1, 2, 0}), 2};
    const View incoming = bench.matrix(1, 4, {1, not_a_number, -2, infinity});
    for (const bool renormalises : {false, true})
      bench.launch(kernel::RouteBackward{routing, renormalises, incoming, bench.output(1, 4)});
  }));
}

TEST(RouteBackward, HasNoBalanceTermBeforeAnythingIsCounted) {
  EXPECT_TRUE(matches_reference([](Workbench& bench) {
    bench.launch(kernel::RouteBackward{{bench.random(3, 5), 2},
                                       true,
                                       bench.random(3, 5),
                                       bench.output(3, 5),
                                       bench.filled(1, 5, 0, DType::f64),
                                       1});
  }));
}

// The balancing loss is the forward pass's last row, so backward takes that row's gradient as its scale.
TEST(Route, HasTheRightDerivativeWithTheBalancingLoss) {
  constexpr int64_t tokens = 3;
  constexpr int64_t experts = 7;
  const Values counts{4, 0, 9, 1, 3, 2, 1};
  for (const bool renormalises : {false, true}) {
    const auto forward = [&](Workbench& bench, const Views& inputs) {
      const View weights = bench.output(tokens, experts);
      const View tally = bench.filled(1, experts, 0, DType::f64);
      bench.launch(kernel::Route{{inputs[0], 3}, renormalises, weights});
      bench.launch(kernel::TallyRoutes{{inputs[0], 3}, {}, tally});
      Values results = bench.read(weights);
      results.resize((tokens + 1) * experts);
      const Values sums = bench.read(tally);
      for (int64_t expert = 0; expert < experts; ++expert)
        results.back() += 6 * sums[expert] * counts[expert] / 20;
      return bench.matrix(tokens + 1, experts, results);
    };
    const auto backward = [&](Workbench& bench, const Views& inputs, View incoming) {
      const View gradient = bench.output(tokens, experts);
      bench.launch(kernel::RouteBackward{{inputs[0], 3},
                                         renormalises,
                                         incoming.row_range({0, tokens}),
                                         gradient,
                                         bench.matrix(1, experts, counts, DType::f64),
                                         6,
                                         bench.object(bench.read(incoming).back())});
      return Views{gradient};
    };
    EXPECT_TRUE(matches_differences({{{tokens, experts}}, forward, backward})) << renormalises;
  }
}

kernel::SortRoutes sort_routes_of(Workbench& bench, const View& weights, int64_t most) {
  const auto unset = [&](int64_t rows, int64_t cols) { return bench.filled(rows, cols, -7, DType::i32); };
  const kernel::SortRoutes call{weights, unset(weights.cols + 1, 1), unset(weights.rows * most, 1),
                                unset(weights.rows, most)};
  bench.launch(call);
  return call;
}

// About `share` of the weights are not zero. The slots are then summed by token.
Case sorting_case(int64_t tokens, int64_t experts, int64_t most, double share, int64_t width = 3) {
  return [=](Workbench& bench) {
    Values weights = bench.draw(tokens * (experts + 3));
    for (double& weight : weights) weight = std::abs(weight) <= share ? std::copysign(0.5, weight) : 0;
    const kernel::SortRoutes sorted =
        sort_routes_of(bench, bench.matrix(tokens, experts + 3, weights).col_range({1, experts + 1}), most);
    Values slots = bench.draw(tokens * most * width);
    if (tokens > 0)
      std::fill(slots.begin() + std::lround(bench.read(sorted.offsets).back()) * width, slots.end(),
                not_a_number);
    bench.launch(kernel::SumSlots{bench.matrix(tokens * most, width, slots), sorted.places,
                                  bench.output(tokens, width)});
  };
}

TEST(SortRoutes, MatchesItsReferenceAsDoesSumSlots) {
  EXPECT_TRUE(matches_in_every_type(sorting_case(1100, 19, 3, 0.1)));
  EXPECT_TRUE(matches_in_every_type(sorting_case(35, 512, 10, 0.02, 136)));
  EXPECT_TRUE(matches_in_every_type(sorting_case(9, 5, 2, 0.4, 1031)));
  EXPECT_TRUE(matches_in_every_type(sorting_case(0, 5, 2, 0.5)));
  // Every token on the first expert, and then no token on any.
  for (const double share : {1, 0}) EXPECT_TRUE(matches_reference(sorting_case(300, 4, 1, share)));
  EXPECT_TRUE(always_matches_reference([] {
    return sorting_case(any(0, 20), any(1, 70), any(1, 9), static_cast<double>(any(0, 10)) / 20, any(1, 40));
  }));
}

TEST(SortRoutes, OrdersByExpertThenTokenAndGivesANanASlot) {
  const Case run = [](Workbench& bench) {
    const kernel::SortRoutes sorted = sort_routes_of(
        bench, bench.matrix(3, 4, {0, -0.0, 0, not_a_number, 1, 0, -2, 3, 0x1p-24, 0, 0, 0}), 2);
    EXPECT_EQ(bench.read(sorted.offsets), (Values{0, 2, 2, 3, 4}));
    EXPECT_EQ(bench.read(sorted.tokens), (Values{1, 2, 1, 0, -7, -7}));
    EXPECT_EQ(bench.read(sorted.places), (Values{3, -1, 0, 2, 1, -1}));
  };
  for (const DType dtype : float_types) on_reference_and_backends(run, dtype);
}

TEST(SumSlots, RoundsOnlyTheWholeSum) {
  const Case run = [](Workbench& bench) {
    const View output = bench.output(1, 1);
    bench.launch(kernel::SumSlots{bench.matrix(3, 1, {4096, 1, -4096}),
                                  bench.matrix(1, 3, {0, 1, 2}, DType::i32), output});
    EXPECT_EQ(bench.read(output), Values{1});
  };
  for (const DType dtype : half_types) on_reference_and_backends(run, dtype);
}

}  // namespace
}  // namespace troupe::test
