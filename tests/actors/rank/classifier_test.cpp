// Sequence classifiers: their scores, and the model files that they start from.

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "model/scores.hpp"
#include "tests/harness/model_copy.hpp"
#include "tests/harness/thread_job.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

TEST(Scores, AreThoseOfScikitLearn) {
  // Labels 0 0 0 1 1, predictions 0 1 1 1 0.
  const Scores two = score_predictions(std::vector<double>{3, 2, 2, 3, 1, 1});
  EXPECT_DOUBLE_EQ(two.accuracy, 0.4);
  EXPECT_DOUBLE_EQ(two.f1, 0.4);
  // Labels 0 0 1 1, predictions 0 2 1 1, and a fourth class that never occurs.
  const Scores four = score_predictions(std::vector<double>{2, 2, 0, 0, 1, 2, 1, 0, 1, 2, 0, 0});
  EXPECT_DOUBLE_EQ(four.accuracy, 0.75);
  EXPECT_DOUBLE_EQ(four.f1, (2.0 / 3 + 1 + 0) / 3);
  EXPECT_EQ(score_predictions(std::vector<double>{2, 0, 2, 0, 2, 0}).f1, 0);
}

TEST(Classifier, EveryLayoutScoresThePredictionsOfTransformers) {
  const std::vector<size_t> predictions =
      read_json_object(fixture("models/bert/expected.json"))["predictions"];
  std::vector<double> counts(9);
  for (size_t row = 0; row < predictions.size(); ++row) {
    ++counts[row % 3];
    ++counts[3 + predictions[row]];
    if (predictions[row] == row % 3) ++counts[6 + row % 3];
  }
  const Scratch scratch;
  const Flags job = holding_out(fixture_job("bert"), scratch) |
                    Flags{{"max_steps", "1"}, {"per_device_eval_batch_size", "2"}};
  for (const Flags& layout : mixed_layouts()) {
    const control::EvaluationDone evaluation = train(job | layout).evaluations.at(0);
    EXPECT_EQ(evaluation.metrics.accuracy, score_predictions(counts).accuracy);
    EXPECT_EQ(evaluation.metrics.f1, score_predictions(counts).f1);
  }
}

void replace_end(std::string& name, std::string_view end, std::string_view with) {
  if (name.ends_with(end)) name.replace(name.size() - end.size(), end.size(), with);
}

TEST(ModelFiles, OldAndHeadlessNamesAreReadAndTodaysAreWritten) {
  for (const std::string model : {"bert", "gpt2"}) {
    const Scratch scratch;
    const TensorEdit rename = [](std::string& name, std::vector<float>& /*values*/) {
      replace_end(name, "LayerNorm.weight", "LayerNorm.gamma");
      replace_end(name, "LayerNorm.bias", "LayerNorm.beta");
      if (!name.starts_with("classifier")) name.erase(0, name.find('.') + 1);
    };
    const Flags job = fixture_job(model) | gradient_step();
    EXPECT_EQ(
        train(job | Flags{{"model_name_or_path", copy_model(model, scratch / "old", {}, rename)}}).weights,
        train(job).weights);
  }
}

TEST(ModelFiles, ANewHeadIsTheSameUnderEveryLayoutAndGoesIntoAnAdapter) {
  const Scratch scratch;
  const TensorEdit behead = [](std::string& name, std::vector<float>& /*values*/) {
    if (name.starts_with("classifier") || name.starts_with("bert.pooler")) name.clear();
  };
  const Json changes{{"architectures", {"BertForMaskedLM"}}, {"id2label", nullptr}, {"label2id", nullptr}};
  const Flags job = fixture_job("bert") |
                    Flags{{"model_name_or_path", copy_model("bert", scratch / "base", changes, behead)},
                          {"learning_rate", "0"},
                          {"max_steps", "1"}};
  const Tensors start = train(job).weights;
  const std::vector<float>& pooler = start.at("bert.pooler.dense.weight");
  double squares = 0;
  for (const float value : pooler) squares += value * value;
  EXPECT_NEAR(std::sqrt(squares / static_cast<double>(pooler.size())), 0.02, 0.002);
  EXPECT_EQ(start.at("classifier.bias"), std::vector<float>(3));
  EXPECT_EQ(train(job | mixed_layouts()[4]).weights, start);
  EXPECT_NE(train(job | Flags{{"seed", "1"}}).weights.at("classifier.weight"), start.at("classifier.weight"));
  EXPECT_EQ(train(job | Flags{{"use_peft", "true"}}).weights.at("base_model.model.bert.pooler.dense.weight"),
            pooler);
}

TEST(ModelFiles, ATrainedHeadIsReplacedOnlyOnRequest) {
  const Flags job = fixture_job("distilbert") | Flags{{"max_steps", "1"}};
  const Scratch scratch;
  const Flags more_labels{{"dataset_name", scratch.write("rows.jsonl", R"({"input_ids": [3, 4], "label": 0}
{"input_ids": [5], "label": 3})")}};
  EXPECT_TRUE(refuses([&] { train(job | more_labels); }, {"rows.jsonl:2", "ignore_mismatched_sizes"}));
  EXPECT_EQ(train(job | more_labels | Flags{{"ignore_mismatched_sizes", "true"}})
                .weights.at("classifier.bias")
                .size(),
            4);
  EXPECT_TRUE(refuses([&] { train(job | Flags{{"packing", "true"}}); }, {"packing", "classifies"}));
}

TEST(ModelFiles, ARowCannotOutgrowLearnedPositions) {
  const Scratch scratch;
  const std::string row = Json{{"input_ids", std::vector<int>(65, 3)}}.dump();
  EXPECT_TRUE(refuses(
      [&] {
        train(fixture_job("gpt2") |
              Flags{{"dataset_name", scratch.write("rows.jsonl", row)}, {"max_length", "100"}});
      },
      {"rows.jsonl:1", "65", "64"}));
}

}  // namespace
}  // namespace troupe::test
