#include "model/objectives/advantages.hpp"

#include <gmock/gmock.h>

#include <cmath>

namespace troupe::test {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

TEST(Advantages, AreDistancesFromTheGroupsMeanInItsOwnScaleOrTheGenerations) {
  const std::vector<WeightedRewards> rewards{{"a", 2, {0, 1, 2, 5, 5, 5}}};
  const double batch = std::sqrt(20.8) + 1e-4;
  for (const auto& [scaling, scale] : {std::pair{"none", 1.0}, {"group", 2.0001}, {"batch", batch}}) {
    const Advantages found(rewards, 3, scaling);
    EXPECT_THAT(found.values, Pointwise(DoubleNear(1e-12), {-2 / scale, 0.0, 2 / scale, 0.0, 0.0, 0.0}))
        << scaling;
    EXPECT_EQ(found.metrics.at("frac_reward_zero_std"), scale == batch ? 0 : 0.5);
    EXPECT_DOUBLE_EQ(found.metrics.at("reward"), 6);
    EXPECT_DOUBLE_EQ(found.metrics.at("rewards/a/mean"), 3);
  }
}

TEST(Advantages, PassOverWhatAFunctionDidNotJudge) {
  const Advantages found({{"a", 1, {1, NAN, NAN, NAN, NAN, 4}},
                          {"b", 10, {1, 2, NAN, NAN, NAN, NAN}},
                          {"c", 1, std::vector<double>(6, NAN)}},
                         3, "none");
  EXPECT_THAT(found.values, Pointwise(DoubleNear(1e-12), {-4.5, 4.5, 0.0, 0.0, 0.0, 0.0}));
  EXPECT_TRUE(std::isnan(found.rewards[2]));
  EXPECT_DOUBLE_EQ(found.metrics.at("reward"), 35.0 / 3);
  EXPECT_FALSE(found.metrics.contains("rewards/c/mean"));
}

TEST(Advantages, LengthsTellEndedCompletionsFromCutOnes) {
  const std::vector<Completion> completions{{{1, 0}}, {{1, 2, 3, 4}, {}, true}, {{0}}};
  const NamedMetrics metrics = length_metrics(completions);
  EXPECT_DOUBLE_EQ(metrics.at("completions/mean_length"), 7.0 / 3);
  EXPECT_EQ(metrics.at("completions/max_length"), 4);
  EXPECT_EQ(metrics.at("completions/max_terminated_length"), 2);
  EXPECT_DOUBLE_EQ(metrics.at("completions/clipped_ratio"), 1.0 / 3);
  EXPECT_EQ(length_metrics(std::span(completions).subspan(1, 1)).at("completions/mean_terminated_length"), 0);
}

}  // namespace
}  // namespace troupe::test
