// One rank against transformers, and every layout against one rank.

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/random.hpp"
#include "io/json_file.hpp"
#include "tests/harness/families.hpp"
#include "tests/harness/thread_job.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

Flags layout_flags(int data, int tensor, int stage, int micro_batch, int accumulation) {
  return {{"num_processes", std::to_string(data * tensor)},
          {"tensor_parallel_size", std::to_string(tensor)},
          {"zero_stage", std::to_string(stage)},
          {"per_device_train_batch_size", std::to_string(micro_batch)},
          {"gradient_accumulation_steps", std::to_string(accumulation)}};
}

class Family : public testing::TestWithParam<const char*> {
 protected:
  const std::string model_ = GetParam();
  const Json expected_ = read_json_object(fixture("models") / model_ / "expected.json");
};

TEST_P(Family, OneRankHasTheGradientsOfTransformers) {
  const Trained trained = train(fixture_job(model_) | gradient_step());
  EXPECT_NEAR(trained.steps.at(0).loss / expected_["loss"].get<double>(), 1, fp32_tolerance);
  EXPECT_NEAR(trained.steps.at(0).grad_norm / expected_["grad_norm"].get<double>(), 1, fp32_tolerance);
  EXPECT_TRUE(tensors_near(gradients_in(model_, trained.weights),
                           read_tensors(fixture("models") / model_ / "gradients"), fp32_tolerance));
}

TEST_P(Family, OneRankTakesTheStepsOfTransformers) {
  Flags flags = fixture_job(model_);
  for (const auto& setting : expected_["adamw"]["settings"].items()) {
    flags[setting.key()] =
        setting.value().is_string() ? setting.value().get<std::string>() : setting.value().dump();
  }
  const Trained trained = train(flags);
  const Json& steps = expected_["adamw"]["steps"];
  ASSERT_EQ(trained.steps.size(), steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    EXPECT_NEAR(trained.steps[i].loss / steps[i]["loss"].get<double>(), 1, fp32_tolerance) << i;
    EXPECT_NEAR(trained.steps[i].grad_norm / steps[i]["grad_norm"].get<double>(), 1, fp32_tolerance) << i;
    EXPECT_DOUBLE_EQ(trained.steps[i].learning_rate, steps[i]["learning_rate"].get<double>()) << i;
  }
}

class FirstFamily : public Family {};

TEST_P(FirstFamily, EveryLayoutHasTheGradientsOfOneRank) {
  const Trained one = train(fixture_job(model_) | gradient_step());
  const Json config = read_json_object(fixture("models") / model_ / "config.json");
  const int most_tensor_ranks = std::min(3, config.value("num_key_value_heads", 3));
  for (int tensor = 1; tensor <= most_tensor_ranks; ++tensor) {
    for (int data = 1; data <= 3 && data * tensor <= 6; ++data) {
      for (int stage = 0; stage <= (data > 1 ? 3 : 0); ++stage) {
        // Of the 7 rows, the last micro-batch leaves some ranks with none.
        const int micro_batch = 1 + (stage + tensor) % 3;
        SCOPED_TRACE(
            fmt::format("data {}, tensor {}, stage {}, micro-batch {}", data, tensor, stage, micro_batch));
        const Trained many =
            train(fixture_job(model_) | gradient_step() | layout_flags(data, tensor, stage, micro_batch, 7));
        EXPECT_NEAR(many.steps.at(0).loss / one.steps[0].loss, 1, fp32_tolerance);
        EXPECT_NEAR(many.steps.at(0).grad_norm / one.steps[0].grad_norm, 1, fp32_tolerance);
        EXPECT_TRUE(tensors_near(gradients_in(model_, many.weights), gradients_in(model_, one.weights),
                                 fp32_tolerance));
      }
    }
  }
}

class LaterFamily : public Family {};

TEST_P(LaterFamily, MixedLayoutsHaveTheGradientsOfTransformers) {
  for (const Flags& layout : mixed_layouts()) {
    SCOPED_TRACE(testing::PrintToString(layout));
    const Trained many = train(fixture_job(model_) | gradient_step() | layout);
    EXPECT_NEAR(many.steps.at(0).loss / expected_["loss"].get<double>(), 1, fp32_tolerance);
    EXPECT_NEAR(many.steps.at(0).grad_norm / expected_["grad_norm"].get<double>(), 1, fp32_tolerance);
    EXPECT_TRUE(tensors_near(gradients_in(model_, many.weights),
                             read_tensors(fixture("models") / model_ / "gradients"), fp32_tolerance));
  }
}

std::string family_name(const testing::TestParamInfo<const char*>& test) { return test.param; }

INSTANTIATE_TEST_SUITE_P(Earlier, Family, testing::ValuesIn(first_families), family_name);
INSTANTIATE_TEST_SUITE_P(, FirstFamily, testing::ValuesIn(first_families), family_name);
INSTANTIATE_TEST_SUITE_P(Dense, Family, testing::ValuesIn(dense_decoders), family_name);
INSTANTIATE_TEST_SUITE_P(Dense, LaterFamily, testing::ValuesIn(dense_decoders), family_name);
INSTANTIATE_TEST_SUITE_P(Mixture, Family, testing::ValuesIn(mixtures), family_name);
INSTANTIATE_TEST_SUITE_P(Mixture, LaterFamily, testing::ValuesIn(mixtures), family_name);
INSTANTIATE_TEST_SUITE_P(Classifier, Family, testing::ValuesIn(later_classifiers), family_name);
INSTANTIATE_TEST_SUITE_P(Classifier, LaterFamily, testing::ValuesIn(later_classifiers), family_name);

TEST(LaterFamilies, AdaptersHaveTheGradientsOfPeft) {
  for (const std::string model : {"gemma4", "phi3", "qwen3_5"}) {
    const std::filesystem::path adapter = fixture("models") / model / "adapter";
    for (const Flags& layout : {Flags{}, mixed_layouts().at(5)}) {
      const Trained trained =
          train(fixture_job(model) | gradient_step() | layout | Flags{{"adapter_name_or_path", adapter}});
      EXPECT_TRUE(tensors_near(gradients_in(adapter, trained.weights), read_tensors(adapter / "gradients"),
                               fp32_tolerance))
          << model;
    }
  }
}

TEST(LaterFamilies, PackedRowsShareNothing) {
  for (const char* model : {"gemma4", "qwen3_5_moe", "gpt_oss"}) {
    const Trained packed = train(fixture_job(model) | gradient_step() |
                                 Flags{{"packing", "true"},
                                       {"max_length", "40"},
                                       {"per_device_train_batch_size", "2"},
                                       {"gradient_accumulation_steps", "2"}});
    EXPECT_TRUE(tensors_near(gradients_in(model, packed.weights),
                             read_tensors(fixture("models") / model / "gradients"), fp32_tolerance))
        << model;
  }
}

TEST(LaterFamilies, AConstantEscapesEvenTheDecayOfAllWeights) {
  const Trained trained = train(fixture_job("gemma4") | layout_flags(2, 2, 1, 2, 1) |
                                Flags{{"max_steps", "1"},
                                      {"weight_decay", "0.5"},
                                      {"decay_all_weights", "true"},
                                      {"learning_rate", "0.1"}});
  EXPECT_EQ(trained.weights.at("model.layers.1.layer_scalar"), std::vector{0.8F});
}

// Several steps show state that is carried wrongly: stale shards, gradients left over, decay on the wrong
// range.
TEST(Layouts, StayWithOneRankThroughClippingDecayAndEvaluation) {
  for (const char* optimizer : {"sgd", "adamw_torch"}) {
    const Scratch scratch;
    const Flags job = holding_out(fixture_job("llama_bias"), scratch) |
                      Flags{{"optim", optimizer},     {"learning_rate", "0.02"},
                            {"adam_epsilon", "1e-2"}, {"weight_decay", "0.5"},
                            {"max_grad_norm", "2"},   {"max_steps", "5"},
                            {"eval_steps", "2"},      {"per_device_eval_batch_size", "2"}};
    const Tensors start = read_tensors(fixture("models/llama_bias"));
    const Trained one = train(job | layout_flags(1, 1, 0, 4, 1));
    ASSERT_EQ(one.evaluations.size(), 4);
    EXPECT_LT(one.evaluations.back().loss, one.evaluations.front().loss);
    for (int stage = 0; stage <= 3; ++stage) {
      SCOPED_TRACE(fmt::format("{} at stage {}", optimizer, stage));
      const Trained many = train(job | layout_flags(2, 2, stage, 1, 2));
      ASSERT_EQ(many.losses().size(), one.losses().size());
      for (size_t i = 0; i < one.losses().size(); ++i)
        EXPECT_NEAR(many.losses()[i] / one.losses()[i], 1, fp32_tolerance);
      // The change is about a hundredth of the weights, whose own rounding it inherits.
      EXPECT_TRUE(tensors_near(change_between(start, many.weights), change_between(start, one.weights),
                               10 * fp32_tolerance));
    }
  }
}

TEST(Layouts, TheHeldOutLossIsTheMeanOverAllTargets) {
  const Scratch scratch;
  const Trained trained = train(holding_out(fixture_job("qwen3"), scratch) | layout_flags(3, 1, 3, 1, 1) |
                                Flags{{"max_steps", "1"}, {"per_device_eval_batch_size", "1"}});
  EXPECT_NEAR(trained.evaluations.at(0).loss /
                  read_json_object(fixture("models/qwen3/expected.json"))["loss"].get<double>(),
              1, fp32_tolerance);
}

TEST(Layouts, TargetsBeyondOneChunkOfTheHeadAllCount) {
  std::string rows;
  for (int row = 0; row < 20; ++row) {
    std::vector<int64_t> ids(100 + row);
    for (size_t i = 0; i < ids.size(); ++i) ids[i] = RandomKey(row)[i].below(61);
    rows += Json{{"input_ids", ids}}.dump() + "\n";
  }
  const Scratch scratch;
  const Flags job = fixture_job("llama") | gradient_step() |
                    Flags{{"dataset_name", scratch.write("rows.jsonl", rows)}, {"max_length", "128"}};
  const Tensors row_by_row = gradients_in("llama", train(job | layout_flags(1, 1, 0, 1, 20)).weights);
  // Micro-batches of 19 rows and of 1: three chunks, which the second leaves short or empty.
  EXPECT_TRUE(tensors_near(gradients_in("llama", train(job | layout_flags(1, 2, 0, 19, 2)).weights),
                           row_by_row, fp32_tolerance));
}

TEST(Layouts, MoreRanksThanTokensOrShardsIsNoProblem) {
  const Scratch scratch;
  const Flags job = fixture_job("qwen2") | gradient_step() |
                    Flags{{"dataset_name", scratch.write("rows.jsonl", R"({"input_ids": [5, 60]})")}};
  EXPECT_TRUE(tensors_near(gradients_in("qwen2", train(job | layout_flags(2, 4, 3, 1, 1)).weights),
                           gradients_in("qwen2", train(job).weights), fp32_tolerance));
}

TEST(Layouts, ZeroStagesShardWhatTheyShould) {
  const auto memory = [](int ranks, int stage) {
    return train(fixture_job("qwen2") | Flags{{"max_steps", "1"}} | layout_flags(ranks, 1, stage, 1, 1))
        .memory;
  };
  const control::Ready one = memory(1, 0)[0];
  for (int stage = 0; stage <= 3; ++stage) {
    for (const control::Ready& rank : memory(4, stage)) {
      const auto share = [](int64_t part, int64_t whole) {
        return static_cast<double>(part) / static_cast<double>(whole);
      };
      // Shards are whole grains, which shows in so small a model.
      EXPECT_NEAR(share(rank.optimizer, one.optimizer), stage >= 1 ? 0.25 : 1, 0.03);
      EXPECT_NEAR(share(rank.gradients, one.gradients), stage >= 2 ? 0.25 : 1, 0.03);
      EXPECT_NEAR(share(rank.weights, one.weights), stage >= 3 ? 0.25 : 1, 0.03);
    }
  }
}

}  // namespace
}  // namespace troupe::test
