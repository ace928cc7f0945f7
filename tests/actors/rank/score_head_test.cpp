// Every kind of score head with every kind of target.
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "core/random.hpp"
#include "model/scores.hpp"
#include "tests/harness/thread_job.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

struct ScoredModel {
  const char* name;
  const char* config;  // Changes to a tiny one.
  const char* problem;

  friend std::ostream& operator<<(std::ostream& out, const ScoredModel& model) { return out << model.name; }
};

// Seven rows that have the id 1 here and there, and some at their end.
std::string scored_rows(const std::string& problem, uint64_t seed) {
  std::string rows;
  for (int64_t row = 0; row < 7; ++row) {
    const RandomKey key = RandomKey(seed)[row];
    std::vector<int64_t> ids(1 + row * 5 % 17);
    for (size_t i = 0; i < ids.size(); ++i) ids[i] = i % 4 == 3 ? 1 : key[i].below(37);
    Json label = row % 3;
    if (problem == "regression") label = Json::array({key[100].normal(), 3 * key[101].uniform()});
    if (problem == "multi_label_classification") label = Json::array({row % 2, key[100].below(2), 0.25});
    rows += Json{{"input_ids", ids}, {"label", label}}.dump() + "\n";
  }
  return rows;
}

Flags scored_job(const Scratch& scratch, const ScoredModel& model) {
  Json config{{"num_attention_heads", 4}, {"max_position_embeddings", 20}, {"pad_token_id", 1}};
  config.update(Json::parse(model.config));
  return random_job(scratch, config, {}) | gradient_step() |
         Flags{{"dataset_name", scratch.write("scored.jsonl", scored_rows(model.problem, 1))},
               {"eval_dataset_name", scratch.write("held-out.jsonl", scored_rows(model.problem, 2))},
               {"per_device_eval_batch_size", "3"},
               {"problem_type", model.problem},
               {"ignore_mismatched_sizes", "true"}};
}

constexpr const char* mean_modernbert = R"({"model_type": "modernbert", "classifier_pooling": "mean",
  "local_attention": 4, "norm_bias": true, "attention_bias": true, "mlp_bias": true, "classifier_bias": true,
  "embedding_dropout": 0.1, "attention_dropout": 0.1, "mlp_dropout": 0.1, "classifier_dropout": 0.1})";

class ScoreHeads : public testing::TestWithParam<ScoredModel> {};

TEST_P(ScoreHeads, EveryLayoutHasTheGradientsAndMetricsOfOneRank) {
  const Scratch scratch;
  const Flags job = scored_job(scratch, GetParam());
  const Trained one = train(job);
  for (const Flags& layout : mixed_layouts()) {
    SCOPED_TRACE(testing::PrintToString(layout));
    const Trained many = train(job | layout);
    EXPECT_NEAR(many.steps.at(0).loss / one.steps.at(0).loss, 1, fp32_tolerance);
    // The step is so large that the weights are their gradients.
    EXPECT_TRUE(tensors_near(many.weights, one.weights, fp32_tolerance));
    const control::EvaluationDone& evaluation = many.evaluations.at(0);
    EXPECT_NEAR(evaluation.loss / one.evaluations.at(0).loss, 1, fp32_tolerance);
    for (const MetricField& metric : metric_fields) {
      EXPECT_NEAR((evaluation.metrics.*metric.field).value_or(-9),
                  (one.evaluations.at(0).metrics.*metric.field).value_or(-9), 1e-4)
          << metric.key;
    }
  }
}

// A small step against the gradient lowers the loss by the rate times the gradient's squared norm.
TEST_P(ScoreHeads, TheGradientIsThatOfTheLoss) {
  const Scratch scratch;
  ScoredModel model = GetParam();
  Json config = Json::parse(model.config);
  for (const char* key :
       {"hidden_dropout_prob", "attention_probs_dropout_prob", "embedding_dropout", "attention_dropout",
        "mlp_dropout", "classifier_dropout", "embd_pdrop", "attn_pdrop", "resid_pdrop"})
    config[key] = 0;
  const std::string text = config.dump();
  model.config = text.c_str();
  const Flags job = scored_job(scratch, model) | Flags{{"eval_on_start", "false"}};
  const double norm = train(job).steps.at(0).grad_norm;
  const double rate = 2e-4 / (norm * norm);
  const Trained trained = train(job | Flags{{"learning_rate", Json(rate).dump()}, {"max_steps", "2"}});
  EXPECT_NEAR((trained.steps.at(0).loss - trained.steps.at(1).loss) / 2e-4, 1, 0.02);
}

INSTANTIATE_TEST_SUITE_P(
    , ScoreHeads,
    testing::Values(ScoredModel{"roberta", R"({"model_type": "xlm-roberta"})", "regression"},
                    ScoredModel{"modernbert", mean_modernbert, "multi_label_classification"},
                    ScoredModel{"llama", "{}", "single_label_classification"},
                    ScoredModel{"gpt2",
                                R"({"model_type": "gpt2", "n_embd": 16, "n_head": 4, "n_positions": 20})",
                                "regression"}),
    [](const auto& test) { return test.param.name; });

TEST(Roberta, PaddingTakesTwoPositionsWhoseRowsAreNotTrained) {
  const Scratch scratch;
  const Flags job = scored_job(scratch, {"", R"({"model_type": "roberta"})", "regression"});
  const std::string name = "roberta.embeddings.position_embeddings.weight";
  const std::vector<float> before = read_tensors(scratch / "model").at(name);
  const std::vector<float> after = train(job).weights.at(name);
  constexpr int64_t width = 16;
  EXPECT_EQ(std::ranges::mismatch(before, after).in1 - before.begin(), 2 * width);

  const Json row{{"input_ids", std::vector<int>(19, 3)}, {"label", 0.5}};
  const Flags long_row{{"dataset_name", scratch.write("long.jsonl", row.dump())}, {"max_length", "20"}};
  EXPECT_TRUE(refuses(
      [&] {
        train(job | long_row | Flags{{"eval_dataset_name", ""}});
      },
      {"19 tokens", "18 positions"}));
}

TEST(DecoderScores, AreOfTheLastTokenThatIsNoPadding) {
  const Scratch scratch;
  const Flags job =
      random_job(scratch, {{"pad_token_id", 1}}, {}) | Flags{{"num_labels", "1"}, {"max_steps", "1"}};
  const auto loss_of = [&](const std::vector<int>& ids) {
    const Json row{{"input_ids", ids}, {"label", 2}};
    return train(job | Flags{{"dataset_name", scratch.write("scored.jsonl", row.dump())}}).steps.at(0).loss;
  };
  const double loss = loss_of({5, 1, 7});
  EXPECT_NEAR(loss_of({5, 1, 7, 1, 1}), loss, 1e-5);
  EXPECT_GT(std::abs(loss_of({5, 1, 7, 2}) - loss), 1e-3);
  EXPECT_GT(std::abs(loss_of({5, 7}) - loss), 1e-3);
}

TEST(DecoderScores, ComeOnlyOnRequest) {
  const Scratch scratch;
  const Flags job = random_job(scratch, Json::object(), {}) |
                    Flags{{"dataset_name", scratch.write("scored.jsonl", R"({"input_ids": [3, 4], "label": 0}
{"input_ids": [5, 6], "label": 2})")},
                          {"max_steps", "1"}};
  EXPECT_FALSE(train(job).weights.contains("score.weight"));
  const Tensors weights = train(job | Flags{{"num_labels", "4"}}).weights;
  EXPECT_EQ(weights.at("score.weight").size(), 4 * 16);
  EXPECT_FALSE(weights.contains("lm_head.weight"));
  const Flags adapter{{"use_peft", "true"}, {"lora_task_type", "seq_cls"}};
  EXPECT_EQ(train(job | adapter).weights.at("base_model.model.score.weight").size(), 3 * 16);
  EXPECT_TRUE(refuses([&] { train(job | Flags{{"num_labels", "2"}}); }, {"num_labels is 2", "need 3"}));
  EXPECT_TRUE(refuses([&] { train(job | adapter | Flags{{"packing", "true"}}); }, {"packing"}));
}

TEST(Scores, OfValuesAreThoseOfScikitLearn) {
  // Scores 1 2 4 for the values 1 3 2.
  const Metrics amounts =
      metrics_of(ProblemType::regression, std::vector<double>{7, 6, 21, 14, 15, 5, 3, 3, 0});
  EXPECT_DOUBLE_EQ(amounts.mse.value(), 5.0 / 3);
  EXPECT_DOUBLE_EQ(amounts.mae.value(), 1);
  EXPECT_NEAR(amounts.pearson.value(), 1 / std::sqrt(28.0 / 3), 1e-12);
  EXPECT_EQ(metrics_of(ProblemType::regression, std::vector<double>{2, 3, 2, 5, 3, 1, 1, 2, 0}).pearson, 0);
  // The rows have {a, b}, {a} and {}, and predict {a}, {a} and {b}. A third label never occurs.
  const Metrics labels =
      metrics_of(ProblemType::multi_label, std::vector<double>{2, 1, 0, 2, 1, 0, 2, 0, 0, 3, 1});
  EXPECT_EQ(labels, (Metrics{.accuracy = 1.0 / 3, .f1 = 0.5, .f1_micro = 4.0 / 6}));
}

}  // namespace
}  // namespace troupe::test
