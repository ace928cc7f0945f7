#include <cmath>

#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

// Most probabilities are tiny, so the absolute tolerance is just a few roundings of 1, for a label's softmax
// - 1.
constexpr Tolerance probabilities{.absolute = 3e-7};

// Runs every part of the vocabulary as its rank would. Returns the loss.
View cross_entropy(Workbench& bench, View logits, View labels, int64_t parts, bool differentiate,
                   float scale = 1, const double* loss_scale = nullptr, View weights = {}, float cap = 0) {
  const int64_t targets = logits.rows;
  const Partition ids{logits.cols, parts};
  const View statistics = bench.output(parts * targets, kernel::logit_statistics_width, DType::f32);
  const View loss = bench.filled(1, 1, 2, DType::f64);
  for (int64_t part = 0; part < parts; ++part) {
    bench.launch(kernel::LogitStatistics{logits.col_range(ids[part]),
                                         ids[part].begin,
                                         labels,
                                         statistics.row_range(Range{part, part + 1}.scaled(targets)),
                                         {},
                                         cap});
  }
  for (int64_t part = 0; part < parts; ++part) {
    bench.launch(kernel::CrossEntropy{logits.col_range(ids[part]), ids[part].begin, labels, statistics,
                                      part == 0 ? loss : View{}, differentiate, scale, loss_scale, weights,
                                      cap});
  }
  return loss;
}

Case random_logits(int64_t targets, int64_t ids, int64_t parts, bool differentiate, double spread = 5,
                   float cap = 0) {
  return [=](Workbench& bench) {
    const View logits = bench.random(targets, ids, spread);
    cross_entropy(bench, logits, bench.random_indices(targets, {0, ids}), parts, differentiate, 0.75F,
                  nullptr, {}, cap);
  };
}

TEST(CrossEntropy, MatchesItsReferenceForAnySplitOfTheVocabulary) {
  EXPECT_TRUE(always_matches_reference(
      [] {
        const int64_t parts = any(1, 4);
        return random_logits(any(0, 12), parts + any(0, 90), parts, any_flag());
      },
      probabilities));
}

TEST(CrossEntropy, MatchesItsReferenceOnLargeShapesAndLogits) {
  EXPECT_TRUE(matches_in_every_type(random_logits(3, 49153, 1, true), probabilities));
  EXPECT_TRUE(matches_in_every_type(random_logits(601, 67, 2, true), probabilities));
  EXPECT_TRUE(matches_in_every_type(random_logits(9, 131, 3, true, 300), probabilities));
}

// On CUDA a cap's slope is 1 - tanh², which keeps the error of a tanh near 1: up to four units in the last
// place, twice.
TEST(CrossEntropy, MatchesItsReferenceUnderACap) {
  constexpr Tolerance capped{.absolute = 1e-6};
  EXPECT_TRUE(matches_in_every_type(random_logits(3, 4099, 1, true, 5, 30), capped));
  EXPECT_TRUE(matches_in_every_type(random_logits(9, 131, 3, true, 300, 4), capped));
  EXPECT_TRUE(always_matches_reference(
      [] {
        const int64_t parts = any(1, 4);
        return random_logits(any(0, 12), parts + any(0, 90), parts, any_flag(), 5,
                             static_cast<float>(any(1, 8)));
      },
      capped));
}

TEST(CrossEntropy, CapsAnInfinityAndPropagatesNan) {
  EXPECT_TRUE(matches_in_every_type([](Workbench& bench) {
    const View logits = bench.matrix(1, 3, {-infinity, 1, infinity});
    cross_entropy(bench, logits, bench.indices({1}), 1, true, 1, nullptr, {}, 2);
  }));
  on_reference_and_backends([](Workbench& bench) {
    const View logits = bench.matrix(1, 3, {2, not_a_number, 1});
    const View loss = cross_entropy(bench, logits, bench.indices({0}), 1, true, 1, nullptr, {}, 2);
    EXPECT_TRUE(near(bench.read(loss), {not_a_number}));
    EXPECT_TRUE(near(bench.read(logits), Values(3, not_a_number)));
  });
}

TEST(CrossEntropy, KeepsALongTailBehindOneLikelyId) {
  Values logits(100000, -17);
  logits[0] = 0;
  EXPECT_TRUE(matches_in_every_type(
      [&](Workbench& bench) {
        cross_entropy(bench, bench.matrix(1, std::ssize(logits), logits), bench.indices({1}), 1, true);
      },
      probabilities));
}

TEST(CrossEntropy, KeepsALikelyLabelsDistanceFromOne) {
  EXPECT_TRUE(matches_in_every_type(
      [](Workbench& bench) {
        cross_entropy(bench, bench.matrix(1, 3, {0, 9, -1}), bench.indices({1}), 1, true);
      },
      probabilities));
}

// The larger scale takes an unlikely label's gradient past f16's range, which is how an overflow starts.
TEST(CrossEntropy, ScalesTheGradientButNotTheLoss) {
  for (const double loss_scale : {1024.0, 131072.0}) {
    const Case run = [&](Workbench& bench) {
      const View logits = bench.random(7, 45, 5);
      cross_entropy(bench, logits, bench.random_indices(7, {0, 45}), 2, true, 0.75F,
                    bench.object(loss_scale));
    };
    // Only a label's gradient cancels, and none of these labels is likely.
    EXPECT_TRUE(matches_in_every_type(run, probabilities)) << loss_scale;
  }
}

TEST(CrossEntropy, WeighsEachTargetWithItsSign) {
  const Case run = [](Workbench& bench) {
    const View logits = bench.random(4, 45, 5);
    const View weights = bench.matrix(4, 1, {0.5, -0.25, 0, 1}, DType::f32);
    cross_entropy(bench, logits, bench.random_indices(4, {0, 45}), 2, true, 0.75F, nullptr, weights);
  };
  EXPECT_TRUE(matches_in_every_type(run, probabilities));
}

TEST(CrossEntropy, GivesNoWeightToMinusInfinity) {
  EXPECT_TRUE(matches_in_every_type(
      [](Workbench& bench) {
        cross_entropy(bench, bench.matrix(1, 3, {-infinity, 1, 2}), bench.indices({1}), 1, true);
      },
      probabilities));
}

TEST(CrossEntropy, PropagatesWhatIsNotFinite) {
  for (const double poison : {not_a_number, infinity}) {
    const Case run = [&](Workbench& bench) {
      const View logits = bench.matrix(1, 4, {1, 2, poison, 3});
      EXPECT_TRUE(
          near(bench.read(cross_entropy(bench, logits, bench.indices({0}), 2, true)), {not_a_number}));
      EXPECT_TRUE(near(bench.read(logits), Values(4, not_a_number)));
    };
    for (const DType dtype : float_types) on_reference_and_backends(run, dtype);
  }
}

TEST(CrossEntropy, HasTheRightDerivative) {
  const Values labels{0, 20, 11};
  for (const float cap : {0.0F, 0.75F}) {
    EXPECT_TRUE(matches_differences({
        .inputs = {{3, 21}},
        .forward =
            [&](Workbench& bench, const Views& inputs) {
              return cross_entropy(bench, inputs[0], bench.indices(labels), 1, false, 1, nullptr, {}, cap);
            },
        .backward =
            [&](Workbench& bench, const Views& inputs, View incoming) {
              cross_entropy(bench, inputs[0], bench.indices(labels), 2, true,
                            static_cast<float>(bench.read(incoming)[0]), nullptr, {}, cap);
              return inputs;
            },
    })) << cap;
  }
}

// The logits are whole numbers up to `spread`, so a small one makes ties.
Case predictions(int64_t targets, int64_t classes, double spread) {
  return [=](Workbench& bench) {
    Values logits = bench.draw(targets * classes, spread);
    for (double& logit : logits) logit = std::round(logit) - spread;
    bench.launch(kernel::CountPredictions{bench.matrix(targets, classes, logits),
                                          bench.random_indices(targets, {-1, classes + 1}),
                                          bench.filled(3, classes, 0x1p40, DType::f64)});
  };
}

TEST(CountPredictions, MatchesItsReference) {
  constexpr Tolerance exact{0, 0};
  EXPECT_TRUE(matches_in_every_type(predictions(1100, 17, 3), exact));
  EXPECT_TRUE(matches_in_every_type(predictions(40, 301, 60), exact));
  const auto draw = [] { return predictions(any(0, 40), any(1, 40), static_cast<double>(any(0, 20))); };
  EXPECT_TRUE(always_matches_reference(draw, exact));
}

TEST(CountPredictions, TakesTheFirstOfTheLargestAndPassesOverNan) {
  const Case run = [](Workbench& bench) {
    const View logits = bench.matrix(5, 3,
                                     {1, 2, 2,                                   //
                                      not_a_number, -3, -1,                      //
                                      not_a_number, not_a_number, not_a_number,  //
                                      not_a_number, -infinity, -infinity,        //
                                      0, infinity, not_a_number});
    const View counts = bench.filled(3, 3, 0, DType::f64);
    bench.launch(kernel::CountPredictions{logits, bench.indices({2, 2, -100, 1, 3}), counts});
    EXPECT_EQ(bench.read(counts), (Values{0, 1, 2, 1, 3, 1, 0, 1, 1}));
  };
  for (const DType dtype : float_types) on_reference_and_backends(run, dtype);
}

}  // namespace
}  // namespace troupe::test
