// The sampler on the ranks: transformers' tokens, and the same ones in every layout.
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "tests/harness/families.hpp"
#include "tests/harness/thread_job.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

using Ids = std::vector<int32_t>;

std::vector<Ids> random_prompts() {
  std::vector<Ids> prompts;
  for (const int64_t length : {1, 2, 17, 18, 33, 5, 9}) {
    Ids& ids = prompts.emplace_back(length);
    for (int64_t i = 0; i < length; ++i) ids[i] = static_cast<int32_t>(RandomKey(length)[i].below(61));
  }
  return prompts;
}

TEST(Sampling, GreedyDecodingContinuesAsTransformersDoes) {
  std::vector<const char*> models{"llama", "llama_bias", "qwen2", "qwen3", "qwen3_window", "mistral", "gpt2"};
  models.insert(models.end(), dense_decoders.begin(), dense_decoders.end());
  models.insert(models.end(), mixtures.begin(), mixtures.end());
  for (const char* model : models) {
    const Json greedy = read_json_object(fixture("models") / model / "expected.json")["greedy"];
    std::vector<Ids> prompts = random_prompts();
    prompts.insert(prompts.begin() + 3, greedy["prompt"].get<Ids>());
    EXPECT_EQ(complete(fixture_job(model), prompts, 8).at(3), greedy["continuation"].get<Ids>()) << model;
  }
}

TEST(Sampling, TokensDependOnTheSeedAlone) {
  const std::vector<Flags> layouts{
      {{"sampling_batch_size", "1"}},
      {{"kv_cache_tokens", "96"}},
      {{"num_processes", "3"}, {"zero_stage", "3"}, {"sampling_batch_size", "2"}},
      {{"num_processes", "4"}, {"tensor_parallel_size", "2"}, {"sequence_parallel_size", "2"}}};
  const Flags drawing{{"temperature", "1.3"}, {"top_k", "30"}, {"top_p", "0.95"}};
  for (const std::string model : {"mistral", "phi3", "qwen3_5_moe", "gpt_oss"}) {
    const Flags job = fixture_job(model) | drawing;
    const std::vector<Ids> expected = complete(job, random_prompts(), 24);
    EXPECT_NE(complete(job | Flags{{"seed", "1"}}, random_prompts(), 24), expected);
    for (size_t index = 0; index < layouts.size(); ++index)
      EXPECT_EQ(complete(job | layouts[index], random_prompts(), 24), expected)
          << model << ", layout " << index;
    if (model != "gpt_oss") continue;
    const Flags experts{{"num_processes", "2"}, {"expert_parallel_size", "2"}};
    EXPECT_EQ(complete(job | experts, random_prompts(), 24, {.delay_seed = 1}), expected);
  }
}

TEST(Sampling, TheCacheGivesWhatALongPromptDoes) {
  for (const char* model : {"qwen3", "qwen3_5_moe"}) {
    const Flags job = fixture_job(model) | Flags{{"max_length", "400"}};
    Ids text{1, 2, 3};
    std::ranges::copy(complete(job | Flags{{"temperature", "1"}}, {text}, 200).at(0),
                      std::back_inserter(text));
    const Ids stepwise = complete(job, {text}, 40).at(0);
    text.insert(text.end(), stepwise.begin(), stepwise.begin() + 35);
    EXPECT_EQ(complete(job, {text}, 5).at(0), Ids(stepwise.begin() + 35, stepwise.end())) << model;
  }
}

TEST(Sampling, TheCacheMustHoldOneSequence) {
  EXPECT_TRUE(refuses(
      [] {
        complete(fixture_job("qwen3") | Flags{{"kv_cache_tokens", "32"}}, random_prompts(), 24);
      },
      {"kv_cache_tokens is 32", "raise it"}));
}

}  // namespace
}  // namespace troupe::test
