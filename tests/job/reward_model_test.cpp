// A reward model gives the scores that the ranks predict for the same tokens.
#include "job/rewards/reward_model.hpp"

#include <random>

#include "core/cpu/cpu_device.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "job/rewards/scorer.hpp"
#include "kernels/cpu/cpu_kernels.hpp"
#include "tests/job/scored_jobs.hpp"

namespace troupe::test {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;
using Texts = std::vector<std::vector<int32_t>>;

class RewardModels : public ScoredJobs {
 protected:
  static std::string chat_model() { return fixture("../../examples/chat_tensor_parallel/model"); }

  std::string with_one_score(const std::string& model, const Flags& flags = {}) {
    const std::string rows = scratch_.write("scored.jsonl", R"({"input_ids": [3, 4, 5], "label": 1.5})");
    const Ended ended = run_program(command("train", Flags{{"model_name_or_path", model},
                                                           {"dataset_name", rows},
                                                           {"output_dir", scratch_ / "judge"},
                                                           {"overwrite_output_dir", "true"},
                                                           {"num_labels", "1"},
                                                           {"ignore_mismatched_sizes", "true"},
                                                           {"learning_rate", "0.05"},
                                                           {"max_steps", "2"},
                                                           {"save_steps", "1"},
                                                           {"use_cpu", "true"},
                                                           {"cpu_threads", "1"}} |
                                                         flags));
    EXPECT_EQ(ended.status, 0) << ended.messages;
    return scratch_ / "judge";
  }

  std::vector<double> predicted(const std::string& model, const Texts& texts) {
    std::string rows;
    for (const std::vector<int32_t>& ids : texts) rows += Json{{"input_ids", ids}}.dump() + "\n";
    const Ended ended = run_program(command("predict", {{"model_name_or_path", model},
                                                        {"dataset_name", scratch_.write("texts.jsonl", rows)},
                                                        {"output_file", scratch_ / "scores.jsonl"},
                                                        {"use_cpu", "true"},
                                                        {"cpu_threads", "1"}}));
    EXPECT_EQ(ended.status, 0) << ended.messages;
    std::istringstream lines(read_file(scratch_ / "scores.jsonl"));
    std::vector<double> scores;
    for (std::string line; std::getline(lines, line);) scores.push_back(Json::parse(line).at("score"));
    return scores;
  }

  void expect_predicted_scores(const std::string& model) {
    start({{"reward_model_name_or_path", model}});
    RewardQuery query = query_of({"one", "two and three<|end|>"});
    query.completions.push_back({R"({"prompt": [{"role": "user", "content": "Hi"}]})", {}, "Hello"});
    const Tokenizer tokenizer(chat_model());
    Texts texts;
    for (const char* text :
         {"Say: one", "Say: two and three", "<|turn|>user\nHi<|end|>\n<|turn|>assistant\nHello<|end|>\n"})
      texts.push_back(tokenizer.encode(text, false));
    const std::vector<double> expected = predicted(model, texts);
    EXPECT_GT(std::abs(expected.at(0) - expected.at(1)), 1e-3);
    EXPECT_THAT(score(query).rewards, ElementsAre(Pointwise(DoubleNear(1e-5), expected)));
  }
};

TEST_F(RewardModels, ScoreTextsAndChatsFromAFolderOrACheckpoint) {
  const std::string model = with_one_score(chat_model());
  expect_predicted_scores(model + "/");
  EXPECT_THAT(rewards_.source->names(), ElementsAre("judge"));
  const int64_t bytes = reward_model_bytes(*setup_, request_, scratch_.path(), *this);
  EXPECT_GT(bytes, std::filesystem::file_size(model + "/model.safetensors"));
  expect_predicted_scores(model + "/checkpoint-1");
  EXPECT_GT(reward_model_bytes(*setup_, request_, scratch_.path(), *this), 0);
}

TEST_F(RewardModels, MayBeAnAdapterWhoseBaseTheObserverAllows) {
  const std::string adapter =
      with_one_score(chat_model(), {{"use_peft", "true"}, {"lora_task_type", "SEQ_CLS"}});
  expect_predicted_scores(adapter);
  forbidden_ = chat_model();
  EXPECT_THAT(refusal_of({{"reward_model_name_or_path", adapter}}), HasSubstr("is out of bounds"));
}

TEST_F(RewardModels, ScoreAlikeHoweverTheTextsFallIntoPasses) {
  std::mt19937 random(5);
  for (const char* family : {"roberta", "qwen3_moe", "qwen3_5"}) {
    SCOPED_TRACE(family);
    const std::string model = with_one_score(fixture("models") / family);
    // The fixtures pad with 7.
    Texts texts(70);
    for (std::vector<int32_t>& ids : texts) {
      ids.resize(1 + random() % 20);
      for (int32_t& id : ids) id = static_cast<int32_t>(4 + random() % 6);
    }
    const std::vector<double> expected = predicted(model, texts);
    for (const int64_t pass_tokens : {4, 23, 2000}) {
      CpuDevice device({.threads = 1});
      CpuKernels kernels;
      Scorer scorer(ModelConfig::read(model + "/config.json"), {model}, {}, pass_tokens, device, kernels);
      EXPECT_THAT(scorer.score(texts), Pointwise(DoubleNear(1e-5), expected));
    }
  }
}

TEST_F(RewardModels, NeedOneTrainedScoreAndRoomForTheText) {
  const auto refusal = [&](const std::string& model) {
    return refusal_of({{"reward_model_name_or_path", model}});
  };
  EXPECT_THAT(refusal(chat_model()), HasSubstr("it is a language model"));
  EXPECT_THAT(refusal(fixture("models/llama_score")), HasSubstr("it has 3 labels"));
  EXPECT_THAT(refusal(scratch_ / "none"), HasSubstr("reward_model_name_or_path"));

  const std::string model = with_one_score(chat_model());
  Json config = read_json_object(model + "/config.json");
  config["max_position_embeddings"] = 8;
  write_json(model + "/config.json", config);
  start({{"reward_model_name_or_path", model}});
  const RewardQuery query = query_of({"<|turn|><|turn|><|turn|><|turn|><|turn|><|turn|><|turn|><|turn|>"},
                                     {{"prompt", "<|turn|>"}});
  EXPECT_THAT(failure_of(query),
              HasSubstr("judge: a prompt and its completion have 9 tokens, but the model has 8"));

  std::filesystem::copy_file(chat_model() + "/model.safetensors", model + "/model.safetensors",
                             std::filesystem::copy_options::overwrite_existing);
  EXPECT_THAT(refusal(model), HasSubstr("it has no score.weight"));
}

TEST(RewardModelsGpu, IsOneThatNoRankUsesOrElseTheLast) {
  const std::vector<Gpu> gpus{{}, {.id = "a"}, {.id = "b"}, {}, {.id = "c"}, {}};
  const auto chosen = [&](int64_t ranks) {
    const RewardGpu gpu = gpu_for_reward_model(gpus, ranks).value();
    return std::pair(gpu.index, gpu.is_shared);
  };
  EXPECT_EQ(chosen(1), std::pair(2, false));
  EXPECT_EQ(chosen(2), std::pair(4, false));
  EXPECT_EQ(chosen(3), std::pair(4, true));
  EXPECT_EQ(chosen(5), std::pair(4, true));
  EXPECT_FALSE(gpu_for_reward_model({}, 1));
}

}  // namespace
}  // namespace troupe::test
