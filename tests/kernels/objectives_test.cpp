#include <cmath>
#include <numbers>

#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

using kernel::Preference;

View floats_of(Workbench& bench, int64_t cols, const Values& values) {
  return bench.matrix(std::ssize(values) / cols, cols, values, DType::f32);
}

// Runs every part of the vocabulary as its rank would, with the statistics and the moments side by side. The
// sums over all ids are too large for an absolute tolerance, so only the scores are judged.
View scores_of(Workbench& bench, View logits, View labels, int64_t parts, float cap = 0) {
  const int64_t targets = logits.rows;
  const Partition ids{logits.cols, parts};
  const View both = bench.scratch(parts * targets, 5);
  const View statistics = both.col_range({0, 3});
  const View moments = both.col_range({3, 5});
  for (int64_t part = 0; part < parts; ++part) {
    const Range rows = Range{part, part + 1}.scaled(targets);
    bench.launch(kernel::LogitStatistics{logits.col_range(ids[part]),
                                         ids[part].begin,
                                         labels,
                                         statistics.row_range(rows),
                                         {},
                                         cap,
                                         moments.row_range(rows)});
  }
  const View scores = bench.output(targets, kernel::target_scores_width, DType::f32);
  bench.launch(kernel::TargetScores{statistics, moments, logits.cols, scores});
  return scores;
}

Case random_scores(int64_t targets, int64_t ids, int64_t parts, double spread, float cap) {
  return [=](Workbench& bench) {
    const View logits = bench.random(targets, ids, spread);
    scores_of(bench, logits, bench.random_indices(targets, {0, ids}), parts, cap);
  };
}

TEST(TargetScores, MatchTheirReferenceForAnySplitOfTheVocabulary) {
  EXPECT_TRUE(always_matches_reference([] {
    const int64_t parts = any(1, 4);
    return random_scores(any(0, 12), parts + any(0, 90), parts, 5, static_cast<float>(4 * any(0, 2)));
  }));
  EXPECT_TRUE(matches_in_every_type(random_scores(2, 49153, 1, 5, 0)));
  EXPECT_TRUE(matches_in_every_type(random_scores(270, 37, 2, 5, 30)));
  EXPECT_TRUE(matches_in_every_type(random_scores(9, 131, 3, 100, 0)));
}

TEST(TargetScores, AreThoseOfTheWholeSoftmax) {
  const double quarter = std::log(0.25);
  const double half = std::log(0.5);
  for (const int64_t parts : {1, 2}) {
    on_reference_and_backends([&](Workbench& bench) {
      const View logits =
          bench.matrix(3, 4, {2, 2, 2, 2, quarter, half, quarter, -infinity, 0, -200, 200, 4});
      EXPECT_TRUE(near(bench.read(scores_of(bench, logits.row_range({0, 1}), bench.indices({3}), parts)),
                       {quarter, -quarter, 2, 1}));
      EXPECT_TRUE(near(bench.read(scores_of(bench, logits.row_range({1, 2}), bench.indices({2}), parts)),
                       {quarter, -1.5 * half, -infinity, 0}));
      EXPECT_TRUE(near(bench.read(scores_of(bench, logits.row_range({2, 3}), bench.indices({1}), parts)),
                       {-400, 0, 1, 0}));
    });
  }
}

TEST(LogitStatistics, WritesMomentsBesideTheStatisticsAndNowhereElse) {
  EXPECT_TRUE(matches_in_every_type([](Workbench& bench) {
    const View both = bench.filled(7, 6, 9, DType::f32);
    bench.launch(kernel::LogitStatistics{bench.random(7, 21),
                                         3,
                                         bench.random_indices(7, {0, 30}),
                                         both.col_range({0, 3}),
                                         {},
                                         2,
                                         both.col_range({3, 5})});
  }));
}

Case target_sums(const std::vector<int64_t>& lengths, Range targets, int64_t cols) {
  return [=](Workbench& bench) {
    Values offsets{0};
    for (const int64_t length : lengths) offsets.push_back(offsets.back() + static_cast<double>(length));
    bench.launch(kernel::SumTargets{bench.random(targets.size(), cols, 100), targets.begin,
                                    bench.indices(offsets),
                                    bench.random(std::ssize(lengths), cols, 1, DType::f64)});
  };
}

TEST(SumTargets, MatchesItsReferenceInDoublePrecision) {
  constexpr Tolerance exact{1e-10, 0};
  const auto draw = [] {
    std::vector<int64_t> lengths(any(0, 5));
    for (int64_t& length : lengths) length = any(0, 15);
    return target_sums(lengths, Range{0, any(0, 50)}.shifted(any(0, 20)), any(1, 5));
  };
  EXPECT_TRUE(always_matches_reference(draw, exact));
  EXPECT_TRUE(matches_in_every_type(target_sums({5, 0, 700, 33, 90, 4}, {9, 800}, 4), exact));
}

kernel::PreferenceRule rule_of(Preference loss) {
  kernel::PreferenceRule rule{.beta = 0.5, .label_smoothing = 0.25, .centring = 0.125};
  rule.weights.at(static_cast<size_t>(loss)) = 1;
  return rule;
}

View facts_of(Workbench& bench, const std::vector<kernel::DocumentFacts>& documents) {
  Values values;
  for (const auto& [reference, targets, share, token_share, margin, baseline, desirable] : documents)
    values.insert(values.end(), {reference, targets, share, token_share, margin, baseline, desirable});
  return floats_of(bench, kernel::document_facts_width, values);
}

// Each document's loss, then each one's slope.
Values preference_results(Workbench& bench, const kernel::PreferenceRule& rule, const Values& sums,
                          const std::vector<kernel::DocumentFacts>& facts) {
  const int64_t documents = std::ssize(sums);
  const View losses = bench.filled(documents, 1, 0, DType::f64);
  const View slopes = bench.output(documents, 1, DType::f32);
  bench.launch(kernel::PreferenceLoss{rule, bench.matrix(documents, 1, sums, DType::f64),
                                      facts_of(bench, facts), losses, slopes});
  Values results = bench.read(losses);
  for (const double slope : bench.read(slopes)) results.push_back(slope);
  return results;
}

Case random_preferences(const kernel::PreferenceRule& rule, int64_t documents, double spread,
                        bool adds_losses = true) {
  return [=](Workbench& bench) {
    std::vector<kernel::DocumentFacts> facts;
    for (int64_t index = 0; index < documents; ++index) {
      const Values drawn = bench.draw(kernel::document_facts_width);
      const auto draw = [&](size_t which) { return static_cast<float>(drawn[which]); };
      facts.push_back({3 * draw(0), std::floor(5 * std::abs(draw(1))), std::max(draw(2) + 0.75F, 0.0F),
                       std::abs(draw(3)), draw(4), std::abs(draw(5)), draw(6) > 0 ? 1.0F : 0.0F});
    }
    bench.launch(kernel::PreferenceLoss{
        rule, bench.random(documents, 1, spread, DType::f64), facts_of(bench, facts),
        adds_losses ? bench.random(documents, 1, 1, DType::f64) : View{},
        bench.output(documents, 1, DType::f32), 0.75F, adds_losses ? bench.object(4.0) : nullptr});
  };
}

constexpr Tolerance one_rounding{.absolute = 1e-9, .relative = 1e-7};

TEST(PreferenceLoss, EachKindMatchesItsReferenceEvenAtHugeMargins) {
  for (size_t kind = 0; kind < kernel::preference_count; ++kind) {
    for (const double spread : {5.0, 1e6})
      EXPECT_TRUE(matches_reference(random_preferences(rule_of(static_cast<Preference>(kind)), 522, spread),
                                    one_rounding, 1, Members::first))
          << kind << " at " << spread;
  }
}

TEST(PreferenceLoss, MixturesMatchTheirReference) {
  const auto draw = [] {
    const bool pairs = any_flag();
    kernel::PreferenceRule rule{.beta = 0.1 * static_cast<double>(any(1, 20)),
                                .label_smoothing = 0.1 * static_cast<double>(any(0, 4)),
                                .centring = 0.1 * static_cast<double>(any(0, 2))};
    for (size_t kind = 0; kind < kernel::preference_count; ++kind) {
      if (pairs == (kind < static_cast<size_t>(Preference::kto)))
        rule.weights.at(kind) = 0.5 * static_cast<double>(any(0, 3));
    }
    return random_preferences(rule, any(0, 7) * (rule.takes_pairs() ? 2 : 1), 5, any_flag());
  };
  EXPECT_TRUE(always_matches_reference(draw, one_rounding));
}

// The chosen side has gained 2 over 4 targets, and the rejected side has lost 4 over 2.
TEST(PreferenceLoss, HasTheValuesOfItsFormulas) {
  const auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
  const auto s = [&](double x) { return -std::log(sigmoid(x)); };
  const std::vector<kernel::DocumentFacts> facts{{-5, 4, 1, 0.25F, 1, 0.5F, 1}, {-3, 2, 1, 9, 9, 1.5F, 0}};
  const std::vector<std::pair<Preference, Values>> expected{
      {Preference::sigmoid, {s(3), 0}},
      {Preference::robust, {1.5 * s(3) - 0.5 * s(-3), 0}},
      {Preference::hinge, {0, 0}},
      {Preference::ipo, {2.25, 0}},
      {Preference::sigmoid_norm, {s(1.25), 0}},
      {Preference::sft, {0.75, 0}},
      {Preference::apo_zero, {sigmoid(-1) + sigmoid(-2), 0}},
      {Preference::apo_down, {sigmoid(1) + sigmoid(-3), 0}},
      {Preference::bradley_terry, {s(3) + 12.5, 0}},
      {Preference::kto_pair, {(sigmoid(-0.75) + sigmoid(-2.75)) / 2, 0}},
      {Preference::kto, {sigmoid(-0.75), sigmoid(-2.75)}},
      {Preference::apo_zero_unpaired, {sigmoid(-1), sigmoid(-2)}}};
  ASSERT_EQ(expected.size(), kernel::preference_count);
  on_reference_and_backends([&](Workbench& bench) {
    for (const auto& [kind, losses] : expected) {
      const Values results = preference_results(bench, rule_of(kind), {-3, -7}, facts);
      EXPECT_TRUE(near({results[0], results[1]}, losses, {1e-14, 0})) << static_cast<int>(kind);
    }
  });
}

TEST(PreferenceLoss, AnUnchangedModelHasNoMargin) {
  on_reference_and_backends([](Workbench& bench) {
    const Values sums{-1234.56789, -7654.321};
    const std::vector<kernel::DocumentFacts> facts{{static_cast<float>(sums[0]), 9, 1},
                                                   {static_cast<float>(sums[1]), 9}};
    EXPECT_TRUE(near(preference_results(bench, rule_of(Preference::sigmoid), sums, facts),
                     {std::numbers::ln2, 0, -0.25, 0.25}, {1e-15, 0}));
  });
}

TEST(PreferenceLoss, TheHingeIsFlatAtItsKink) {
  on_reference_and_backends([](Workbench& bench) {
    EXPECT_EQ(preference_results(bench, rule_of(Preference::hinge), {2, 0}, {{0, 1, 1}, {0, 1}}),
              Values(4, 0));
  });
}

TEST(PreferenceLoss, KeepsANanUnlessTheShareIsZero) {
  on_reference_and_backends([](Workbench& bench) {
    for (size_t kind = 0; kind < kernel::preference_count; ++kind) {
      const kernel::PreferenceRule rule = rule_of(static_cast<Preference>(kind));
      const Values sums(2, not_a_number);
      EXPECT_TRUE(std::isnan(preference_results(bench, rule, sums, {{0, 1, 1, 1}, {0, 1, 1, 1}})[0])) << kind;
      EXPECT_EQ(preference_results(bench, rule, sums, {{}, {}}), Values(4, 0)) << kind;
    }
  });
}

struct PolicyClip {
  float low = 0.2F;
  float high = 0.3F;
  bool clips_weight = false;
};

Case random_policy(int64_t targets, bool has_reference, float beta, bool corrects_bias,
                   PolicyClip clip = {}) {
  return [=](Workbench& bench) {
    Values scores;
    Values facts;
    Values reference;
    for (int64_t target = 0; target < targets; ++target) {
      const Values drawn = bench.draw(7);
      const auto present = static_cast<float>(2 * drawn[0] - 3);
      const float old =
          drawn[1] > 0.6 ? kernel::TokenFacts::on_policy : static_cast<float>(present + drawn[2]);
      scores.insert(scores.end(), {present, drawn[3], not_a_number, not_a_number});
      facts.insert(facts.end(), {old, drawn[4], drawn[5] < -0.8 ? 0 : std::abs(drawn[5])});
      reference.push_back(static_cast<float>(present + drawn[6]));
    }
    bench.launch(kernel::PolicyLoss{floats_of(bench, kernel::target_scores_width, scores),
                                    floats_of(bench, kernel::token_facts_width, facts),
                                    has_reference ? floats_of(bench, 1, reference) : View{}, clip.low,
                                    clip.high, beta, corrects_bias,
                                    bench.output(targets, kernel::policy_terms_width, DType::f32),
                                    bench.output(targets, 1, DType::f32), clip.clips_weight});
  };
}

TEST(PolicyLoss, MatchesItsReference) {
  EXPECT_TRUE(always_matches_reference(
      [] { return random_policy(any(0, 40), any_flag(), 0.25F * static_cast<float>(any(0, 2)), any_flag()); },
      one_rounding));
  EXPECT_TRUE(matches_reference(random_policy(3001, true, 0.04F, true), one_rounding));
}

TEST(PolicyLoss, MatchesItsReferenceWithAnyBoundsAndEitherClip) {
  const auto draw = [] {
    const auto bound = [] { return any(0, 3) == 0 ? HUGE_VALF : 0.125F * static_cast<float>(any(-3, 4)); };
    return random_policy(any(0, 40), any_flag(), 0.25F, any_flag(), {bound(), bound(), any_flag()});
  };
  EXPECT_TRUE(always_matches_reference(draw, one_rounding));
}

// One token's terms, then its weight. Its log-probability is -2, and its entropy 3.
Values policy_results(Workbench& bench, const Values& facts, float clip, const Values& reference = {},
                      bool corrects_bias = true, bool clips_weight = false) {
  const View results = bench.output(1, kernel::policy_terms_width + 1, DType::f32);
  bench.launch(kernel::PolicyLoss{floats_of(bench, kernel::target_scores_width, {-2, 3, 0, 0}),
                                  floats_of(bench, kernel::token_facts_width, facts),
                                  reference.empty() ? View{} : floats_of(bench, 1, reference), clip, clip,
                                  0.5F, corrects_bias, results.col_range({0, kernel::policy_terms_width}),
                                  results.col_range({kernel::policy_terms_width, results.cols}),
                                  clips_weight});
  return bench.read(results);
}

TEST(PolicyLoss, ClipsOnlyARatioThatHasMovedWithItsAdvantage) {
  using std::numbers::e;
  on_reference_and_backends([](Workbench& bench) {
    EXPECT_TRUE(near(policy_results(bench, {-3, 4, 0.5}, 0.25F), {-2.5, 3, 0, 0, 1, 0}));
    EXPECT_TRUE(near(policy_results(bench, {-1, -4, 0.5}, 0.25F), {1.5, 3, 0, 1, 0, 0}));
    EXPECT_TRUE(near(policy_results(bench, {-3, -4, 0.5}, 0.25F), {2 * e, 3, 0, 0, 0, -2 * e}));
    EXPECT_TRUE(near(policy_results(bench, {-1, 4, 0.5}, 0.25F), {-2 / e, 3, 0, 0, 0, 2 / e}));
    for (const double old : {-2.0F, kernel::TokenFacts::on_policy})
      EXPECT_TRUE(near(policy_results(bench, {old, 4, 0.5}, 0), {-2, 3, 0, 0, 0, 2}));
  });
}

TEST(PolicyLoss, AClippedWeightIsAConstantFactorOfTheLogProbability) {
  using std::numbers::e;
  on_reference_and_backends([](Workbench& bench) {
    const auto cispo = [&](const Values& facts, float clip) {
      const Values results = policy_results(bench, facts, clip, {}, true, true);
      return Values{results[kernel::term_loss], results.back()};
    };
    EXPECT_TRUE(near(cispo({-3, 4, 0.5}, 0.25F), {5, 2.5}));
    EXPECT_TRUE(near(cispo({-3, -4, 0.5}, 0.25F), {-5, -2.5}));
    EXPECT_TRUE(near(cispo({-1, 4, 0.5}, 0.25F), {3, 1.5}));
    EXPECT_TRUE(near(cispo({-3, 4, 0.5}, HUGE_VALF), {4 * e, 2 * e}));
    EXPECT_TRUE(std::isnan(cispo({not_a_number, 4, 0.5}, 0.25F)[1]));
  });
}

TEST(PolicyLoss, TheRatioThatCorrectsTheBiasHasAGradientOnPolicy) {
  using std::numbers::e;
  on_reference_and_backends([](Workbench& bench) {
    const Values facts{kernel::TokenFacts::on_policy, 0, 2};
    EXPECT_TRUE(near(policy_results(bench, facts, 0.25F, {-1}), {e - 2, 3, e - 2, 0, 0, 1}));
    EXPECT_TRUE(near(policy_results(bench, facts, 0.25F, {-1}, false), {e - 2, 3, e - 2, 0, 0, e - 1}));
  });
}

TEST(PolicyLoss, ATokenWithoutAShareHasNoLossAndNoWeight) {
  on_reference_and_backends([](Workbench& bench) {
    const Values results = policy_results(bench, {-infinity, not_a_number, 0}, 0.25F, {not_a_number});
    EXPECT_EQ(results[kernel::term_loss], 0);
    EXPECT_EQ(results.back(), 0);
  });
}

}  // namespace
}  // namespace troupe::test
