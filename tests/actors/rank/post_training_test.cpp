// DPO, KTO, reward modelling and GRPO: gradients that are those of the logged loss, and the same in every
// layout.
#include <gtest/gtest.h>

#include <cmath>

#include "tests/harness/letter_jobs.hpp"
#include "tests/harness/thread_job.hpp"

namespace troupe::test {
namespace {

class PostTraining : public testing::Test {
 protected:
  Flags job(const std::string& model, const std::string& objective, const Flags& more = {}) const {
    return letter_job(scratch_, model, objective) | more;
  }

  // Accuracies at step 1 compare numbers that are equal but for rounding.
  static testing::AssertionResult agree(const Trained& actual, const Trained& expected) {
    const auto figures_of = [](const Trained& run) {
      NamedMetrics all;
      for (const control::StepDone& step : run.steps) {
        NamedMetrics own = step.metrics;
        own.insert({{"loss", step.loss}, {"grad_norm", step.grad_norm}, {"tokens", step.tokens}});
        if (step.step == 1) own.erase("rewards/accuracies");
        for (const auto& [name, value] : own) all[fmt::format("{} of step {}", name, step.step)] = value;
      }
      for (const control::EvaluationDone& evaluation : run.evaluations)
        all[fmt::format("evaluation {}", evaluation.step)] = evaluation.loss;
      return all;
    };
    const NamedMetrics got = figures_of(actual);
    for (const auto& [name, value] : figures_of(expected)) {
      if (!(std::abs(got.at(name) - value) <= 10 * fp32_tolerance * std::max(0.1, std::abs(value))))
        return testing::AssertionFailure() << name << " is " << got.at(name) << ", not " << value;
    }
    return tensors_near(actual.weights, expected.weights, fp32_tolerance);
  }

  // GRPO's and KTO's results depend on the global batch's size, so theirs is exactly 7.
  static std::vector<Flags> layouts_for(const std::string& objective) {
    if (objective != "grpo" && objective != "kto") return mixed_layouts();
    const Flags singly{{"per_device_train_batch_size", "1"}, {"gradient_accumulation_steps", "7"}};
    const Flags split{{"num_processes", "4"}, {"tensor_parallel_size", "2"}, {"sequence_parallel_size", "2"}};
    return {singly | Flags{{"gradient_checkpointing", "true"}, {"activation_offloading", "true"}},
            split | Flags{{"zero_stage", "3"}, {"offload_param_device", "cpu"}},
            {{"num_processes", "7"}, {"per_device_train_batch_size", "1"}, {"zero_stage", "3"}}};
  }

  const Scratch scratch_;
};

TEST_F(PostTraining, DpoStartsWithNoMarginAndItsSftLossIsSupervisedTraining) {
  const control::StepDone first = train(job("qwen3", "dpo")).steps.at(0);
  EXPECT_NEAR(first.loss, std::log(2), 1e-7);
  EXPECT_EQ(first.metrics.at("rewards/margins"), 0);
  EXPECT_EQ(first.metrics.at("rewards/accuracies"), 0);

  const Trained supervised = train(job("qwen3", "sft"));
  const Trained preferred = train(job("qwen3", "dpo", {{"loss_type", "sft"}, {"head_chunk_size", "16"}}));
  EXPECT_NEAR(preferred.steps.at(1).loss, supervised.steps.at(1).loss, 4 * fp32_tolerance);
  EXPECT_TRUE(tensors_near(preferred.weights, supervised.weights, fp32_tolerance));
}

// Each step has the same rows, so a small one lowers the loss by its length times the gradient's norm. The
// first steps leave the reference, where some losses have kinks.
TEST_F(PostTraining, TheGradientIsThatOfTheLoss) {
  const std::vector<Flags> jobs{
      job("llama", "dpo", {{"loss_type", "ipo,apo_down,sft"}, {"loss_weights", "0.01,1,0.3"}}),
      job("gemma2", "dpo", {{"loss_type", "kto_pair"}, {"beta", "0.5"}}),
      job("llama", "kto", {{"loss_type", "apo_zero_unpaired"}, {"undesirable_weight", "2"}}),
      job("llama", "reward", {{"center_rewards_coefficient", "0.1"}}),
      job("gemma2", "grpo",
          {{"num_iterations", "9"}, {"beta", "0.5"}, {"temperature", "0.7"}, {"epsilon", "9"}})};
  constexpr double rate = 1e-3;
  for (const Flags& flags : jobs) {
    const Flags small{{"learning_rate", std::to_string(rate)}, {"max_grad_norm", "1"}, {"max_steps", "9"}};
    const std::vector<control::StepDone> steps = train(flags | small).steps;
    const control::StepDone& before = steps.at(7);
    const control::StepDone& after = steps.at(8);
    const double length = rate * std::min(1.0, before.grad_norm);
    EXPECT_NEAR((before.loss - after.loss) / (length * (before.grad_norm + after.grad_norm) / 2), 1, 0.01)
        << flags.at("objective");
  }
}

class EachObjective : public PostTraining, public testing::WithParamInterface<std::string> {};

TEST_P(EachObjective, EveryLayoutGivesTheOneRankResult) {
  Flags flags = job("qwen3", GetParam(),
                    {{"eval_dataset_name", scratch_.write("held-out.jsonl", letter_rows(GetParam(), 9, 7))}});
  if (GetParam() == "grpo")
    flags = flags | Flags{{"beta", "0.2"},
                          {"num_iterations", "2"},
                          {"max_steps", "3"},
                          {"max_completion_length", "6"},
                          {"num_generations_eval", "2"}};
  const Trained expected = train(flags | Flags{{"share_prompts", "false"}});
  ASSERT_EQ(expected.evaluations.size(), 2);
  int index = 0;
  for (const Flags& layout : layouts_for(GetParam()))
    EXPECT_TRUE(agree(train(flags | layout | Flags{{"per_device_eval_batch_size", "2"}}), expected))
        << "layout " << index++;
}

INSTANTIATE_TEST_SUITE_P(, EachObjective, testing::Values("dpo", "kto", "reward", "grpo"),
                         [](const auto& test) { return test.param; });

TEST_F(PostTraining, SharingPromptsChangesNothingInAnyKindOfLayer) {
  for (const char* model : {"gpt2", "qwen3_window", "gemma4", "qwen3_5_moe", "gpt_oss"}) {
    const Flags flags = job(model, "dpo", {{"router_aux_loss_coef", "0"}, {"learning_rate", "0.02"}});
    const Flags split{
        {"num_processes", "2"}, {"sequence_parallel_size", "2"}, {"gradient_checkpointing", "true"}};
    const Trained apart = train(flags | Flags{{"share_prompts", "false"}});
    EXPECT_TRUE(agree(train(flags | Flags{{"share_prompts", "true"}}), apart)) << model;
    EXPECT_TRUE(agree(train(flags | split | Flags{{"share_prompts", "true"}}), apart)) << model;
  }
}

TEST_F(PostTraining, ExpertsBalanceTheWholeStepInAnyLayout) {
  const Flags spread{{"num_processes", "2"},
                     {"expert_parallel_size", "2"},
                     {"per_device_train_batch_size", "2"},
                     {"gradient_accumulation_steps", "2"}};
  for (const Flags& flags :
       {job("mixtral", "dpo"), job("mixtral", "grpo", {{"num_generations", "4"}, {"beta", "0.1"}})}) {
    const Flags balanced =
        flags | Flags{{"router_aux_loss_coef", "0.5"}, {"per_device_train_batch_size", "8"}};
    const Trained expected = train(balanced);
    EXPECT_TRUE(expected.steps.at(0).aux_loss);
    EXPECT_TRUE(agree(train(balanced | spread), expected)) << flags.at("objective");
  }
}

// With no update, a second pass over a generation divides the trainer's probabilities by the sampler's.
TEST_F(PostTraining, TheSamplerTheTrainerAndTheReferenceAgreeOnEachToken) {
  const Flags still{{"learning_rate", "0"}, {"num_iterations", "2"}, {"epsilon", "1e-4"},
                    {"beta", "1"},          {"temperature", "0.8"},  {"disable_dropout", "true"}};
  for (const char* model : {"gpt2", "gemma2", "gemma4", "granite", "qwen3_5_moe", "gpt_oss"}) {
    const NamedMetrics metrics = train(job(model, "grpo", still)).steps.at(1).metrics;
    EXPECT_EQ(metrics.at("clip_ratio/region_mean"), 0) << model;
    EXPECT_NEAR(metrics.at("kl"), 0, 1e-7) << model;
    EXPECT_GT(metrics.at("entropy"), 0) << model;
  }
}

TEST_F(PostTraining, AnAdaptersReferenceIsItsOwnStartAndItsDropoutIgnoresTheLayout) {
  const Flags adapted{
      {"adapter_name_or_path", fixture("models/llama/adapter")}, {"beta", "0.5"}, {"load_in_4bit", "true"}};
  const Trained grpo = train(job("llama", "grpo", adapted | Flags{{"lora_dropout", "0"}}));
  EXPECT_NEAR(grpo.steps.at(0).metrics.at("kl"), 0, 1e-7);
  EXPECT_GT(grpo.steps.at(1).metrics.at("kl"), 1e-5);

  const Flags dropping = job("llama", "grpo", adapted | Flags{{"lora_dropout", "0.2"}});
  EXPECT_TRUE(agree(train(dropping | layouts_for("grpo")[0]), train(dropping)));
  EXPECT_EQ(train(job("llama", "dpo", adapted | Flags{{"lora_dropout", "0.2"}}))
                .steps.at(0)
                .metrics.at("rewards/chosen"),
            0);
}

TEST_F(PostTraining, AsyncScoringSamplesWithWeightsThatLagOneGeneration) {
  const Flags flags = job("llama", "grpo", {{"num_iterations", "2"}, {"max_steps", "6"}});
  const auto lags = [](const Trained& run) {
    std::vector<std::pair<int64_t, int64_t>> steps;
    steps.reserve(run.generations.size());
    for (const control::Generation& generation : run.generations)
      steps.emplace_back(generation.id.step, generation.sampled_after);
    return steps;
  };
  using Steps = std::vector<std::pair<int64_t, int64_t>>;
  EXPECT_EQ(lags(train(flags)), (Steps{{1, 0}, {3, 2}, {5, 4}}));
  const Trained lagging = train(flags | Flags{{"async_scoring", "true"}});
  EXPECT_EQ(lags(lagging), (Steps{{1, 0}, {3, 0}, {5, 2}}));
  EXPECT_EQ(train(flags | Flags{{"async_scoring", "true"}}, {.delay_seed = 3}).weights, lagging.weights);
}

TEST_F(PostTraining, MaskedCompletionsTeachNothing) {
  const Trained run = train(
      job("llama", "grpo",
          {{"mask_truncated_completions", "true"}, {"max_completion_length", "1"}, {"max_steps", "1"}}));
  ASSERT_TRUE(std::ranges::all_of(run.generations.at(0).completions, &Completion::is_cut));
  EXPECT_EQ(run.steps.at(0).grad_norm, 0);
  EXPECT_EQ(run.steps.at(0).loss, 0);
}

}  // namespace
}  // namespace troupe::test
