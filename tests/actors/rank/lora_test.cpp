// Adapters against PEFT and across layouts, what they leave in memory, and merging them.

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "model/weights/merge.hpp"
#include "model/weights/peft.hpp"
#include "tests/harness/model_copy.hpp"
#include "tests/harness/program.hpp"
#include "tests/harness/raw_model.hpp"
#include "tests/harness/thread_job.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

class SavedAdapter : public testing::TestWithParam<std::string> {
 protected:
  const std::string model_ = GetParam();
  const std::string adapter_ = model_ + "/adapter";
  const std::filesystem::path folder_ = fixture("models") / adapter_;
  const Flags job_ = fixture_job(model_) | gradient_step() | Flags{{"adapter_name_or_path", folder_}};
  const Json expected_ = read_json_object(folder_ / "expected.json");
};

TEST_P(SavedAdapter, HasTheGradientsOfPeftUnderEveryLayout) {
  std::vector<Flags> layouts = mixed_layouts();
  layouts.emplace_back();
  for (const Flags& layout : layouts) {
    SCOPED_TRACE(testing::PrintToString(layout));
    const Trained trained = train(job_ | layout, {.delay_seed = 1});
    EXPECT_NEAR(trained.steps.at(0).loss / expected_["loss"].get<double>(), 1, fp32_tolerance);
    EXPECT_NEAR(trained.steps.at(0).grad_norm / expected_["grad_norm"].get<double>(), 1, fp32_tolerance);
    EXPECT_TRUE(tensors_near(gradients_in(adapter_, trained.weights), read_tensors(folder_ / "gradients"),
                             fp32_tolerance));
  }
}

// fp16 keeps three digits, and a gradient has passed through some tens of roundings.
TEST_P(SavedAdapter, HasThoseGradientsInHalfPrecisionToo) {
  const Trained trained = train(job_ | mixed_layouts()[4] | Flags{{"fp16", "true"}, {"loss_scale", "64"}});
  EXPECT_TRUE(
      tensors_near(gradients_in(adapter_, trained.weights), read_tensors(folder_ / "gradients"), 0.02));
}

TEST_P(SavedAdapter, MergesIntoAModelWithTheSameLoss) {
  const Scratch scratch;
  merge_adapter({{fixture("models") / model_, folder_}, folder_}, scratch.path());
  const Trained merged =
      train(fixture_job(model_) | gradient_step() | Flags{{"model_name_or_path", scratch.path()}});
  EXPECT_NEAR(merged.steps.at(0).loss / expected_["loss"].get<double>(), 1, fp32_tolerance);
}

INSTANTIATE_TEST_SUITE_P(, SavedAdapter,
                         testing::Values("llama", "gpt2", "bert", "distilbert", "qwen3_moe", "gpt_oss"),
                         [](const auto& test) { return test.param; });

Flags new_adapter_job(const std::string& model) {
  return fixture_job(model) | Flags{{"use_peft", "true"}, {"lora_r", "2"}, {"max_steps", "1"}};
}

TEST(NewAdapter, StartsAsTheModelAndLearnsAlikeUnderEveryLayout) {
  const Flags job = new_adapter_job("qwen3") | gradient_step() |
                    Flags{{"lora_target_modules", "all-linear"},
                          {"lora_modules_to_save", "embed_tokens,q_norm"},
                          {"lora_dropout", "0.3"},
                          {"learning_rate", "0.01"},
                          {"max_steps", "4"}};
  const Trained one = train(job);
  EXPECT_NEAR(
      one.steps.at(0).loss / read_json_object(fixture("models/qwen3/expected.json"))["loss"].get<double>(), 1,
      fp32_tolerance);
  EXPECT_LT(one.steps.at(3).loss, one.steps[0].loss);
  EXPECT_EQ(one.weights.size(), 2 * (7 * 2 + 1) + 1);
  EXPECT_EQ(one.weights.at("base_model.model.model.embed_tokens.weight").size(), 61 * 24);
  for (const Flags& layout : mixed_layouts()) {
    SCOPED_TRACE(testing::PrintToString(layout));
    EXPECT_TRUE(tensors_near(train(job | layout, {.delay_seed = 2}).weights, one.weights, fp32_tolerance));
  }
}

TEST(NewAdapter, FrozenWeightsHaveNoGradientAndNoState) {
  // Two layers, each with two joined factors of 2 x 32, and others of 32 x 2 and 16 x 2, in whole grains.
  const int64_t bytes = 2 *
                        (round_up(128, Unit::grain) + round_up(64, Unit::grain) + round_up(32, Unit::grain)) *
                        size_of(DType::f32);
  const control::Ready memory = train(new_adapter_job("qwen2")).memory.at(0);
  EXPECT_EQ(memory.gradients, bytes);
  EXPECT_EQ(memory.optimizer, 2 * bytes);
}

TEST(NewAdapter, TakesAClassifiersHeadWithIt) {
  const Tensors weights = train(new_adapter_job("distilbert")).weights;
  for (const char* name : {"classifier.weight", "classifier.bias", "pre_classifier.weight"})
    EXPECT_TRUE(weights.contains(std::string("base_model.model.") + name)) << name;
  EXPECT_FALSE(train(new_adapter_job("bert")).weights.contains("base_model.model.bert.pooler.dense.weight"));
}

TEST(NewAdapter, TakesAPatternForItsTargets) {
  const Flags job =
      new_adapter_job("llama") | Flags{{"lora_target_modules", R"(.*\.1\.mlp\.(up|down)_proj)"}};
  EXPECT_EQ(train(job).weights.size(), 4);
}

TEST(NewAdapter, ReadsItsPatternAsPythonDoes) {
  const Flags job = new_adapter_job("llama") |
                    Flags{{"lora_target_modules", R"((?P<block>.*\.1\.mlp)\.\w+(?<!gate)_proj)"}};
  EXPECT_EQ(train(job).weights.size(), 4);
}

TEST(NewAdapter, RefusesAPatternThatWouldExhaustTheStackOrNeverEnd) {
  const auto job_with = [](const std::string& pattern) {
    return [=] { train(new_adapter_job("llama") | Flags{{"lora_target_modules", pattern}}); };
  };
  EXPECT_TRUE(refuses(job_with(std::string(100'000, '(')), {"regular expression", "nested"}));
  EXPECT_TRUE(refuses(job_with(R"((.*)*(.*)*\s)"), {"regular expression", "limit"}));
}

// In a tied model. A gradient of A or B is the whole head's times the other factor.
TEST(NewAdapter, OnTheHeadHasTheGradientOfTheMergedHeadUnderEveryLayout) {
  const Scratch scratch;
  const Flags job = fixture_job("llama") | gradient_step() | Flags{{"head_chunk_size", "16"}};
  const Flags start{{"use_peft", "true"},
                    {"lora_target_modules", "lm_head"},
                    {"lora_r", "2"},
                    {"lora_alpha", "2"},
                    {"lora_dropout", "0"},
                    {"learning_rate", "3"},
                    {"output_dir", scratch / "adapter"}};
  ASSERT_EQ(run_program(command("train", job | start)).status, 0);
  const Tensors factors = read_tensors(scratch / "adapter");
  const std::vector<float>& a = factors.at("base_model.model.lm_head.lora_A.weight");
  const std::vector<float>& b = factors.at("base_model.model.lm_head.lora_B.weight");

  std::filesystem::create_directory(scratch / "merged");
  merge_adapter({{fixture("models/llama"), scratch / "adapter"}, scratch / "adapter"}, scratch / "merged");
  const Trained merged = train(job | Flags{{"model_name_or_path", scratch / "merged"}});
  const std::vector<float> head = gradients_in(scratch / "merged", merged.weights).at("lm_head.weight");
  const size_t width = a.size() / 2;
  Tensors expected;
  std::vector<float>& of_a = expected["base_model.model.lm_head.lora_A.weight"] =
      std::vector<float>(a.size());
  std::vector<float>& of_b = expected["base_model.model.lm_head.lora_B.weight"] =
      std::vector<float>(b.size());
  for (size_t i = 0; i < 2 * head.size(); ++i) {
    const size_t in_a = i % 2 * width + i / 2 % width;
    const size_t in_b = i / 2 / width * 2 + i % 2;
    of_a[in_a] += head[i / 2] * b[in_b];
    of_b[in_b] += head[i / 2] * a[in_a];
  }
  const Flags adapted = job | Flags{{"adapter_name_or_path", scratch / "adapter"}};
  for (const Flags& layout : mixed_layouts()) {
    SCOPED_TRACE(testing::PrintToString(layout));
    const Trained trained = train(adapted | layout);
    EXPECT_NEAR(trained.steps.at(0).loss / merged.steps.at(0).loss, 1, fp32_tolerance);
    EXPECT_TRUE(tensors_near(gradients_in(scratch / "adapter", trained.weights), expected, fp32_tolerance));
  }
  const Flags dropping = adapted | Flags{{"lora_dropout", "0.3"}};
  EXPECT_TRUE(
      tensors_near(train(dropping | mixed_layouts()[5]).weights, train(dropping).weights, fp32_tolerance));
  const std::vector<std::vector<int32_t>> prompts{{3, 41, 18}};
  const auto completion = complete(adapted, prompts, 8);
  EXPECT_EQ(completion, complete(job | Flags{{"model_name_or_path", scratch / "merged"}}, prompts, 8));
  EXPECT_NE(completion, complete(job, prompts, 8));
}

TEST(SavedAdapters, MayHoldPeftsCopyOfTheHeadOnlyIfItIsTheBases) {
  const Scratch scratch;
  const Flags start{{"lora_target_modules", "lm_head"}, {"output_dir", scratch / "adapter"}};
  ASSERT_EQ(run_program(command("train", new_adapter_job("llama") | start)).status, 0);
  const Flags job =
      fixture_job("llama") | gradient_step() | Flags{{"adapter_name_or_path", scratch / "adapter"}};
  const double loss = train(job).steps.at(0).loss;
  const auto add_copy = [&](bool is_changed) {
    RawModel adapter = read_raw(scratch / "adapter");
    adapter[base_head_copy] = read_raw(fixture("models/llama")).at("model.embed_tokens.weight");
    if (is_changed) adapter[base_head_copy].bytes.back() ^= 1;
    write_raw(scratch / "adapter", adapter);
  };
  const auto merge = [&] {
    const Scratch merged;
    merge_adapter({{fixture("models/llama"), scratch / "adapter"}, scratch / "adapter"}, merged.path());
  };
  add_copy(false);
  merge();
  EXPECT_EQ(train(job).steps.at(0).loss, loss);
  add_copy(true);
  EXPECT_TRUE(refuses(merge, {"another lm_head"}));
}

TEST(NewAdapter, RefusesModulesThatItCannotAdapt) {
  const auto job_with = [](const Flags& flags) { return [=] { train(new_adapter_job("llama") | flags); }; };
  EXPECT_TRUE(refuses(job_with({{"lora_target_modules", "q_prj"}}), {"q_prj", "q_proj"}));
  EXPECT_TRUE(refuses(job_with({{"lora_target_modules", "q_proj,embed_tokens"}}),
                      {"embed_tokens", "lora_modules_to_save"}));
  EXPECT_TRUE(refuses(job_with({{"lora_target_modules", "(q_proj"}}), {"regular expression"}));
  EXPECT_TRUE(refuses(job_with({{"lora_modules_to_save", "embed"}}), {"embed", "model.embed_tokens"}));
}

TEST(SavedAdapters, AreRefusedIfTheyWouldBeMisread) {
  const auto job_with = [](const Json& changes, const TensorEdit& edit = {}, const Flags& flags = {}) {
    return [=] {
      const Scratch scratch;
      train(fixture_job("llama") |
            Flags{{"adapter_name_or_path", copy_model("llama/adapter", scratch / "a", changes, edit)}} |
            flags);
    };
  };
  EXPECT_TRUE(refuses(job_with({{"use_dora", true}}), {"use_dora"}));
  EXPECT_TRUE(refuses(job_with({{"alpha_pattern", {{"q_proj", 4}}}}), {"alpha_pattern"}));
  EXPECT_TRUE(refuses(job_with({{"bias", "all"}}), {"bias"}));
  EXPECT_TRUE(refuses(job_with({{"init_lora_weights", "pissa"}}), {"pissa"}));
  EXPECT_TRUE(refuses(job_with({{"task_type", "SEQ_CLS"}}), {"task_type"}));
  EXPECT_TRUE(refuses(job_with({{"r", 4}}), {"lora_A", "[3, 44]", "[4, 44]"}));
  EXPECT_TRUE(refuses(job_with({}, {}, {{"lora_r", "8"}}), {"lora_r is 8", "r is 3"}));
  EXPECT_TRUE(refuses(job_with({}, {}, {{"model_name_or_path", fixture("models/gpt2")}}), {"has no place"}));
  const auto without = [](std::string_view part) -> TensorEdit {
    return [=](std::string& name, std::vector<float>& /*values*/) {
      if (name.find(part) != std::string::npos) name.clear();
    };
  };
  EXPECT_TRUE(refuses(job_with({}, without("1.mlp.up_proj.lora_B")), {"lacks", "up_proj.lora_B"}));
  EXPECT_TRUE(refuses(job_with({}, without("lora_")), {"no LoRA weights"}));
}

}  // namespace
}  // namespace troupe::test
