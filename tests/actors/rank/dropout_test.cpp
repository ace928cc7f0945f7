// Dropout is the same under every layout, and backward draws what forward drew.

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "tests/harness/model_copy.hpp"
#include "tests/harness/thread_job.hpp"

namespace troupe::test {
namespace {

const std::map<std::string, std::vector<std::string>>& dropouts() {
  static const std::map<std::string, std::vector<std::string>> keys{
      {"mistral", {"attention_dropout"}},
      {"gpt2", {"embd_pdrop", "attn_pdrop", "resid_pdrop"}},
      {"bert", {"hidden_dropout_prob", "attention_probs_dropout_prob", "classifier_dropout"}},
      {"distilbert", {"dropout", "attention_dropout", "seq_classif_dropout"}}};
  return keys;
}

class Dropout : public testing::TestWithParam<std::string> {
 protected:
  Dropout() {
    for (const std::string& key : dropouts().at(model_)) rates_[key] = 0.25;
  }

  Flags job(const Json& rates, const TensorEdit& edit = {}) {
    return fixture_job(model_) | gradient_step() |
           Flags{
               {"model_name_or_path", copy_model(model_, scratch_ / std::to_string(copies_++), rates, edit)}};
  }

  const std::string model_ = GetParam();
  const double plain_loss_ = read_json_object(fixture("models") / model_ / "expected.json")["loss"];
  const Scratch scratch_;
  Json rates_;
  int copies_ = 0;
};

TEST_P(Dropout, EachRateActsInTrainingAndNotInEvaluation) {
  for (const std::string& key : dropouts().at(model_)) {
    const Flags flags = job({{key, 0.25}});
    EXPECT_NEAR(train(holding_out(flags, scratch_)).evaluations.at(0).loss / plain_loss_, 1, fp32_tolerance)
        << key;
    EXPECT_GT(std::abs(train(flags).steps.at(0).loss / plain_loss_ - 1), 5 * fp32_tolerance) << key;
  }
}

TEST_P(Dropout, FollowsTheStepAndTheSeed) {
  const Flags still =
      job(rates_) |
      Flags{{"learning_rate", "0"}, {"max_steps", "2"}, {"train_sampling_strategy", "sequential"}};
  const std::vector<double> losses = train(still).losses();
  EXPECT_NE(losses.at(0), losses.at(1));
  EXPECT_EQ(train(still).losses(), losses);
  EXPECT_NE(train(still | Flags{{"seed", "1"}}).losses().at(0), losses[0]);
}

TEST_P(Dropout, EveryLayoutHasTheGradientsOfOneRank) {
  const Flags flags = job(rates_);
  const Trained one = train(flags);
  for (const Flags& layout : mixed_layouts()) {
    SCOPED_TRACE(testing::PrintToString(layout));
    const Trained many = train(flags | layout);
    EXPECT_NEAR(many.steps.at(0).loss / one.steps.at(0).loss, 1, fp32_tolerance);
    EXPECT_TRUE(
        tensors_near(gradients_in(model_, many.weights), gradients_in(model_, one.weights), fp32_tolerance));
  }
}

// Along the gradient, the loss rises at the rate of the gradient's norm.
TEST_P(Dropout, TheGradientIsThatOfTheLossWithTheSameMasks) {
  const Trained trained = train(job(rates_));
  const Tensors gradients = gradients_in(model_, trained.weights);
  const double norm = trained.steps.at(0).grad_norm;
  const auto loss_at = [&](double distance) {
    const TensorEdit move = [&](std::string& name, std::vector<float>& values) {
      for (size_t i = 0; i < values.size(); ++i)
        values[i] += static_cast<float>(distance / norm * gradients.at(name)[i]);
    };
    return train(job(rates_, move)).steps.at(0).loss;
  };
  constexpr double distance = 1e-3;
  EXPECT_NEAR((loss_at(distance) - loss_at(-distance)) / (2 * distance) / norm, 1, 2e-3);
}

INSTANTIATE_TEST_SUITE_P(, Dropout, testing::Values("mistral", "gpt2", "bert", "distilbert"),
                         [](const auto& test) { return test.param; });

TEST(AdapterDropout, TheGradientIsThatOfTheLossWithTheSameMasks) {
  const Scratch scratch;
  int copies = 0;
  const auto step = [&](const TensorEdit& edit) {
    const std::string adapter =
        copy_model("bert/adapter", scratch / std::to_string(copies++), {{"lora_dropout", 0.5}}, edit);
    return train(fixture_job("bert") | gradient_step() | Flags{{"adapter_name_or_path", adapter}});
  };
  const Trained trained = step({});
  EXPECT_GT(std::abs(trained.steps.at(0).loss -
                     read_json_object(fixture("models/bert/adapter/expected.json"))["loss"].get<double>()),
            1e-3);
  const Tensors gradients = gradients_in("bert/adapter", trained.weights);
  const double norm = trained.steps[0].grad_norm;
  const auto loss_at = [&](double distance) {
    return step([&](std::string& name, std::vector<float>& values) {
             for (size_t i = 0; i < values.size(); ++i)
               values[i] += static_cast<float>(distance / norm * gradients.at(name)[i]);
           })
        .steps.at(0)
        .loss;
  };
  constexpr double distance = 1e-3;
  EXPECT_NEAR((loss_at(distance) - loss_at(-distance)) / (2 * distance) / norm, 1, 2e-3);
}

}  // namespace
}  // namespace troupe::test
