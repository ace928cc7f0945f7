#include "model/generator.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/cpu/cpu_device.hpp"
#include "io/json_file.hpp"
#include "kernels/cpu/cpu_kernels.hpp"
#include "tests/harness/families.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

using Ids = std::vector<int32_t>;

class Generating : public testing::Test {
 protected:
  Generator generator(const std::string& model, int64_t context) {
    return {WeightSources{fixture("models") / model}, context, device_, kernels_};
  }

 private:
  CpuDevice device_;
  CpuKernels kernels_;
};

TEST_F(Generating, ContinuesAsTransformersDoes) {
  std::vector<const char*> models{"llama", "llama_bias", "qwen2", "qwen3", "qwen3_window", "mistral", "gpt2"};
  models.insert(models.end(), dense_decoders.begin(), dense_decoders.end());
  models.insert(models.end(), mixtures.begin(), mixtures.end());
  for (const char* model : models) {
    const Json greedy = read_json_object(fixture("models") / model / "expected.json")["greedy"];
    EXPECT_EQ(generator(model, 20).complete(greedy["prompt"].get<Ids>(), {8}),
              greedy["continuation"].get<Ids>())
        << model;
  }
}

TEST_F(Generating, NeedsACausalModelAndEnoughPositions) {
  EXPECT_TRUE(refuses([&] { generator("bert", 20); }, {"classifier"}));
  EXPECT_TRUE(refuses([&] { generator("gpt2", 65); }, {"65 tokens", "64 positions"}));
}

TEST_F(Generating, TheCacheGivesWhatALongPromptDoes) {
  for (const char* model : {"qwen3", "qwen3_5_moe"}) {
    Generator qwen = generator(model, 400);
    Ids text{1, 2, 3};
    const Ids continuation = qwen.complete(text, {.max_new_tokens = 300, .sampling = {.temperature = 1}});
    text.insert(text.end(), continuation.begin(), continuation.end());
    const Ids stepwise = qwen.complete(text, {10});
    text.insert(text.end(), stepwise.begin(), stepwise.begin() + 5);
    EXPECT_EQ(qwen.complete(text, {5}), Ids(stepwise.begin() + 5, stepwise.end())) << model;
  }
}

TEST_F(Generating, StopsBeforeAStopIdAndRefusesAnUnknownId) {
  Generator qwen = generator("qwen2", 20);
  const Ids free = qwen.complete(Ids{3, 41, 18, 56, 29}, {8});
  EXPECT_EQ(qwen.complete(Ids{3, 41, 18, 56, 29}, {8, {free[1]}}), Ids{free[0]});
  EXPECT_TRUE(refuses([&] { qwen.complete(Ids{61}, {1}); }, {"id 61", "vocabulary has 61"}));
}

TEST(Sampling, FollowsTheProbabilitiesThatItKeeps) {
  const std::vector<float> logits{std::log(0.1F), std::log(0.6F), std::log(0.3F)};
  const auto shares = [&](const Sampling& sampling) {
    constexpr int draws = 20000;
    std::vector<double> counts(logits.size());
    for (int draw = 0; draw < draws; ++draw)
      counts[sample(logits, sampling, RandomKey(1)[draw])] += 1.0 / draws;
    return counts;
  };
  EXPECT_NEAR(shares({.temperature = 1})[0], 0.1, 0.01);
  EXPECT_NEAR(shares({.temperature = 0.5})[1], 0.36 / 0.46, 0.01);
  EXPECT_EQ(shares({.temperature = 1, .top_k = 2})[0], 0);
  EXPECT_NEAR(shares({.temperature = 1, .top_p = 0.7})[2], 1.0 / 3, 0.01);
  EXPECT_EQ(shares({})[2], 0);
}

}  // namespace
}  // namespace troupe::test
