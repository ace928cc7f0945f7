#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "model/families/families.hpp"
#include "model/plan/rank_plan.hpp"
#include "tests/support/flags.hpp"

namespace troupe::test {
namespace {

double activations(int64_t tokens, const Flags& flags, int64_t layers = 4) {
  const Json config = {{"model_type", "llama"},    {"vocab_size", 4096},          {"hidden_size", 256},
                       {"intermediate_size", 704}, {"num_hidden_layers", layers}, {"num_attention_heads", 8},
                       {"num_key_value_heads", 4}};
  const Settings settings = settings_of(flags);
  const RankPlan plan(make_model({config, "test"}), settings, {1, 0, {tokens, 1, tokens - 1, tokens}}, 0);
  return static_cast<double>(planned_memory(plan, settings).activations);
}

Flags sequence_ranks(int64_t ranks, const char* checkpointing) {
  return {{"num_processes", std::to_string(ranks)},
          {"sequence_parallel_size", std::to_string(ranks)},
          {"gradient_checkpointing", checkpointing}};
}

// Attention's output is kept on both sides of the exchange, which adds a little.
TEST(Activations, FallWithTheSizeOfTheSequenceGroup) {
  for (const char* checkpointing : {"false", "true"}) {
    const double whole = activations(40'960, sequence_ranks(1, checkpointing));
    for (const int64_t ranks : {2, 4})
      EXPECT_NEAR(
          activations(40'960, sequence_ranks(ranks, checkpointing)) * static_cast<double>(ranks) / whole, 1,
          0.1)
          << ranks;
  }
}

// The gaps that placement leaves vary by a few per cent.
TEST(Activations, GrowLinearlyWithTheTokens) {
  for (const char* checkpointing : {"false", "true"}) {
    const Flags one_rank = sequence_ranks(1, checkpointing);
    EXPECT_NEAR(activations(40'960, one_rank) / activations(4096, one_rank), 10, 0.5);
  }
  EXPECT_LT(activations(40'960, sequence_ranks(1, "true")), 1.25 * 0x1p30);
}

TEST(Activations, TheFullestRankIsOneThatStraddlesTwoKeyValueHeads) {
  const Json config = {{"model_type", "llama"},   {"vocab_size", 50},       {"hidden_size", 96},
                       {"intermediate_size", 8},  {"num_hidden_layers", 4}, {"num_attention_heads", 6},
                       {"num_key_value_heads", 2}};
  const Model model = make_model({config, "test"});
  const Settings settings = settings_of(sequence_ranks(3, "false"));
  const Workload workload{1, 0, {300, 1, 299, 300}};
  const auto of_rank = [&](int64_t rank) {
    return planned_memory({model, settings, workload, rank}, settings).activations;
  };
  EXPECT_GT(of_rank(1), of_rank(0));
  EXPECT_EQ(largest_memory(model, settings, workload).activations, of_rank(1));
}

TEST(Activations, WithCheckpointingABlockAddsOnlyItsInput) {
  EXPECT_EQ(
      activations(4096, sequence_ranks(1, "true"), 14) - activations(4096, sequence_ranks(1, "true"), 4),
      10 * 4096 * 256 * 4);
}

}  // namespace
}  // namespace troupe::test
