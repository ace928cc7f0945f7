// Mean pooling, and the losses on targets that are numbers.
#include <cmath>

#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

constexpr std::array value_criteria{kernel::ValueCriterion::squared_error,
                                    kernel::ValueCriterion::sigmoid_cross_entropy};

Case pooling_case(const Values& offsets, Range tokens, int64_t width) {
  return [=](Workbench& bench) {
    const int64_t documents = std::ssize(offsets) - 1;
    const View starts = bench.indices(offsets);
    bench.launch(kernel::PoolRows{bench.random(tokens.size(), width), tokens.begin, starts,
                                  bench.output(documents, width, DType::f32)});
    bench.launch(kernel::PoolRowsBackward{bench.random(documents, width, 1, DType::f32), tokens.begin, starts,
                                          bench.output(tokens.size(), width)});
  };
}

TEST(PoolRows, MatchesItsReference) {
  EXPECT_TRUE(matches_in_every_type(pooling_case({0, 1, 90, 97, 130}, {0, 130}, 35)));
  EXPECT_TRUE(matches_in_every_type(pooling_case({0, 5, 50, 60}, {20, 30}, 8)));
  EXPECT_TRUE(matches_in_every_type(pooling_case({0, 1}, {1, 1}, 3)));
  EXPECT_TRUE(always_matches_reference([] {
    Values offsets{0};
    for (int64_t left = any(1, 5); left > 0; --left)
      offsets.push_back(offsets.back() + static_cast<double>(any(1, 40)));
    const auto tokens = static_cast<int64_t>(offsets.back());
    const int64_t first = any(0, tokens);
    return pooling_case(offsets, {first, any(first, tokens)}, any(1, 20));
  }));
}

TEST(PoolRows, DerivativeMatchesDifferences) {
  const Values offsets{0, 3, 4, 9};
  EXPECT_TRUE(matches_differences({
      .inputs = {{5, 3}},
      .forward =
          [&](Workbench& bench, const Views& inputs) {
            const View means = bench.output(3, 3);
            bench.launch(kernel::PoolRows{inputs[0], 2, bench.indices(offsets), means});
            return means;
          },
      .backward =
          [&](Workbench& bench, const Views& /*inputs*/, View incoming) {
            const View gradient = bench.output(5, 3);
            bench.launch(kernel::PoolRowsBackward{incoming, 2, bench.indices(offsets), gradient});
            return Views{gradient};
          },
  }));
}

Case value_loss_case(kernel::ValueCriterion criterion, int64_t targets, int64_t outputs, bool trains,
                     bool is_weighted) {
  return [=](Workbench& bench) {
    const View scores = bench.random(targets, outputs, 4);
    const View values = bench.random(targets, outputs, 1, DType::f32);
    bench.launch(kernel::ValueLoss{criterion, scores, values, bench.filled(1, 1, 3, DType::f64),
                                   trains ? bench.output(targets, outputs) : View{}, 0.75F,
                                   is_weighted ? bench.object(2.0) : nullptr,
                                   is_weighted ? bench.random(targets, 1, 1, DType::f32) : View{}});
    bench.launch(kernel::TallyValues{criterion, scores, values,
                                     bench.filled(kernel::sums_for(criterion), outputs, 5, DType::f64),
                                     bench.filled(1, 2, 7, DType::f64)});
  };
}

TEST(ValueLoss, MatchesItsReferenceAndSoDoItsTallies) {
  for (const kernel::ValueCriterion criterion : value_criteria) {
    EXPECT_TRUE(matches_in_every_type(value_loss_case(criterion, 70, 2, true, true)));
    EXPECT_TRUE(matches_in_every_type(value_loss_case(criterion, 3, 133, true, false)));
  }
  EXPECT_TRUE(always_matches_reference([] {
    return value_loss_case(value_criteria.at(any(0, 1)), any(0, 12), any(1, 9), any_flag(), any_flag());
  }));
}

TEST(ValueLoss, DerivativeMatchesDifferences) {
  for (const kernel::ValueCriterion criterion : value_criteria) {
    const auto loss_of = [=](Workbench& bench, View scores, View gradient, float scale) {
      const View loss = bench.filled(1, 1, 0, DType::f64);
      bench.launch(kernel::ValueLoss{criterion, scores, bench.matrix(2, 3, {0, 1, 0.25, 1, 1, 0}), loss,
                                     gradient, scale});
      return loss;
    };
    EXPECT_TRUE(matches_differences({
        .inputs = {{2, 3}},
        .forward = [&](Workbench& bench, const Views& inputs) { return loss_of(bench, inputs[0], {}, 1); },
        .backward =
            [&](Workbench& bench, const Views& inputs, View incoming) {
              const View gradient = bench.output(2, 3);
              loss_of(bench, inputs[0], gradient, static_cast<float>(bench.read(incoming)[0]));
              return Views{gradient};
            },
    }));
  }
}

TEST(ValueLoss, ALargeScoreDoesNotOverflow) {
  for_each_backend([](const Backend& backend) {
    Workbench bench(&backend);
    const View loss = bench.filled(1, 1, 0, DType::f64);
    const View gradient = bench.output(1, 4);
    bench.launch(kernel::ValueLoss{kernel::ValueCriterion::sigmoid_cross_entropy,
                                   bench.matrix(1, 4, {1000, 1000, -1000, -1000}),
                                   bench.matrix(1, 4, {0, 1, 0, 1}), loss, gradient});
    EXPECT_EQ(bench.read(loss), Values{500});
    EXPECT_EQ(bench.read(gradient), (Values{0.25, 0, 0, -0.25}));
  });
}

}  // namespace
}  // namespace troupe::test
