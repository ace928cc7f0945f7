// The step service with real ranks: its gradients, its layouts, and that clients do not affect each other.
#include "tests/harness/resident.hpp"

#include <gmock/gmock.h>

#include <csignal>
#include <fstream>
#include <nlohmann/json.hpp>

#include "io/json_file.hpp"
#include "tests/harness/families.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

namespace request = steps::request;
namespace reply = steps::reply;
using testing::HasSubstr;

std::vector<std::string> resident_families() {
  std::vector<std::string> names{"llama", "llama_bias", "qwen3_window", "gpt2"};
  names.insert(names.end(), dense_decoders.begin(), dense_decoders.end());
  names.insert(names.end(), mixtures.begin(), mixtures.end());
  return names;
}

// By how much a small step along the gradient lowers `measure`, as a share of what its norm promises.
double share_of_promised_fall(Resident& service, StepClient& client, request::Pass pass,
                              const std::function<double(const reply::Scores&)>& measure) {
  constexpr double promised = 2e-3;
  client.use(pass);
  const double norm = service.await<reply::Updated>(client.use(descent(0))).gradient_norm;
  const double before = measure(service.await<reply::Scores>(client.use(pass)));
  client.use(descent(promised / (norm * norm)));
  pass.backward = false;
  return (before - measure(service.await<reply::Scores>(client.use(pass)))) / promised;
}

double loss_in_scores(const reply::Scores& scores) { return scores.loss; }

class ResidentFamily : public testing::TestWithParam<std::string> {};

TEST_P(ResidentFamily, ClientsGetTheirSoloBits) {
  Resident service(GetParam(), {{"head_chunk_size", "48"}});
  const auto alone = client_results(service, 4, Company::alone);
  EXPECT_EQ(service.ranks().shared_passes, 0);
  EXPECT_EQ(client_results(service, 4, Company::together), alone);
  EXPECT_GT(service.ranks().shared_passes, 0);
}

TEST_P(ResidentFamily, GradientIsTheLossesSlopeAndSamplesAreScoredAlike) {
  Resident service(GetParam(), {{"head_chunk_size", "16"}});
  StepClient client(service, {16}, 1);
  client.use(random_pass(1, 5, "cross_entropy"));
  client.use(AdamStep{.learning_rate = 0.02});
  EXPECT_NEAR(share_of_promised_fall(service, client, random_pass(2, 5, "cross_entropy"), loss_in_scores), 1,
              0.02);

  const std::vector<int64_t> prompt{3, 41, 18};
  const auto samples = service.await<reply::Samples>(client.sample(
      client.sampler(), {.tokens = prompt, .max_tokens = 5, .seed = 1, .stops_at_end_of_text = false}));
  const Completion& completion = samples.sequences.at(0);
  std::vector<int64_t> ids = prompt;
  ids.insert(ids.end(), completion.ids.begin(), completion.ids.end());
  const steps::Datum datum{
      {ids.begin(), ids.end() - 1}, {ids.begin() + 1, ids.end()}, {{"weights", std::vector<float>(7)}}};
  const std::vector<float> scored =
      service.await<reply::Scores>(client.use(request::Pass{{datum}, "cross_entropy", {}, false}))
          .log_probabilities[0];
  EXPECT_THAT(completion.log_probabilities,
              testing::Pointwise(testing::FloatNear(2e-5), std::vector(scored.begin() + 2, scored.end())));
}

INSTANTIATE_TEST_SUITE_P(Each, ResidentFamily, testing::ValuesIn(resident_families()),
                         [](const auto& each) { return each.param; });

TEST(Resident, NewAdapterHasTheLossAndTheGreedyTokensOfTransformers) {
  Resident service("llama", {});
  StepClient client(service, {4}, 1);
  request::Pass pass{.loss = "cross_entropy"};
  double targets = 0;
  std::ifstream rows(fixture("models/rows.jsonl"));
  for (std::string line; std::getline(rows, line);) {
    const std::vector<int64_t> ids = Json::parse(line)["input_ids"];
    const std::vector<int64_t> labels = Json::parse(line)["labels"];
    steps::Datum& datum =
        pass.data.emplace_back(steps::Datum{{ids.begin(), ids.end() - 1}, {ids.begin() + 1, ids.end()}});
    for (size_t i = 1; i < ids.size(); ++i)
      targets += datum.inputs["weights"].emplace_back(labels[i] < 0 ? 0 : 1);
  }
  const Json expected = Json::parse(std::ifstream(fixture("models/llama/expected.json")));
  EXPECT_NEAR(service.await<reply::Scores>(client.use(pass)).loss / targets, expected["loss"], 1e-5);
  const auto samples = service.await<reply::Samples>(client.sample(
      client.sampler(),
      {.tokens = expected["greedy"]["prompt"], .max_tokens = 8, .rule = {0}, .stops_at_end_of_text = false}));
  EXPECT_EQ(Json(samples.sequences.at(0).ids), expected["greedy"]["continuation"]);
}

TEST(Resident, PolicyLossesHaveTheirSlopes) {
  Resident service("llama", {});
  StepClient client(service, {16}, 1);
  for (const char* loss : {"importance_sampling", "ppo"})
    EXPECT_NEAR(share_of_promised_fall(service, client, random_pass(3, 5, loss), loss_in_scores), 1, 0.02)
        << loss;

  // cispo is cross-entropy whose weights are the advantages times the clipped ratios.
  request::Pass clipped = random_pass(4, 5, "cispo");
  const auto scores = service.await<reply::Scores>(client.use(clipped));
  const double norm = service.await<reply::Updated>(client.use(descent(0))).gradient_norm;
  for (size_t row = 0; row < clipped.data.size(); ++row) {
    auto inputs = std::exchange(clipped.data[row].inputs, {});
    for (size_t i = 0; i < inputs["logprobs"].size(); ++i) {
      const float ratio = std::exp(scores.log_probabilities[row][i] - inputs["logprobs"][i]);
      clipped.data[row].inputs["weights"].push_back(inputs["advantages"][i] * std::clamp(ratio, 0.8F, 1.2F));
    }
  }
  clipped.loss = "cross_entropy";
  EXPECT_NEAR(service.await<reply::Scores>(client.use(clipped)).loss / scores.loss, 1, 1e-5);
  EXPECT_NEAR(service.await<reply::Updated>(client.use(descent(0))).gradient_norm / norm, 1, 1e-5);
}

struct ResidentCase {
  std::string name;
  std::string model;
  Flags layout;
  Flags common;
};

std::vector<ResidentCase> resident_cases() {
  const Flags recomputed{{"gradient_checkpointing", "true"}};
  const Flags tensor{{"num_processes", "2"}, {"tensor_parallel_size", "2"}};
  const Flags sequence{{"num_processes", "2"}, {"sequence_parallel_size", "2"}};
  return {
      {"data", "phi3", {{"num_processes", "3"}}},
      {"tensor", "gpt2", {{"num_processes", "3"}, {"tensor_parallel_size", "3"}, {"mlp_tile_size", "24"}}},
      {"sequence", "qwen3_5", sequence | recomputed | Flags{{"activation_offloading", "true"}}},
      {"data_tensor_zero", "llama_bias",
       tensor | recomputed | Flags{{"num_processes", "4"}, {"zero_stage", "3"}}},
      {"tensor_sequence", "gemma3", tensor | sequence | Flags{{"num_processes", "4"}}},
      {"offloaded", "llama", {{"zero_stage", "3"}, {"offload_param_device", "cpu"}}},
      {"experts", "qwen3_moe", {{"num_processes", "3"}, {"expert_parallel_size", "3"}}},
      {"experts_sequence", "gpt_oss",
       sequence | Flags{{"num_processes", "4"}, {"expert_parallel_size", "2"}}},
      {"experts_tensor", "gemma4_moe",
       tensor | recomputed | Flags{{"num_processes", "4"}, {"expert_parallel_size", "2"}}},
      {"quantised", "llama", tensor, {{"load_in_4bit", "true"}}}};
}

class ResidentLayout : public testing::TestWithParam<ResidentCase> {};

TEST_P(ResidentLayout, GivesTheOneDeviceResultAndTheSoloBits) {
  const auto& [name, model, layout, common] = GetParam();
  Resident one(model, common);
  const auto expected = client_results(one, 4, Company::alone);
  Resident service(model, common | layout | Flags{{"head_chunk_size", "32"}});
  const auto alone = client_results(service, 4, Company::alone);
  for (size_t client = 0; client < alone.size(); ++client) {
    ASSERT_EQ(alone[client].size(), expected[client].size());
    for (size_t i = 0; i < alone[client].size(); ++i)
      EXPECT_NEAR(alone[client][i], expected[client][i], 5e-5 * std::max(1.0, std::abs(expected[client][i])));
  }
  EXPECT_EQ(client_results(service, 4, Company::together), alone);
}

INSTANTIATE_TEST_SUITE_P(Each, ResidentLayout, testing::ValuesIn(resident_cases()),
                         [](const auto& each) { return each.param.name; });

TEST(Resident, AdaptersThatMoveToTheHostAndTheDiskKeepTheirBits) {
  for (const char* bf16 : {"false", "true"}) {
    Resident roomy("llama", {{"bf16", bf16}});
    Resident tight("llama", {{"bf16", bf16}},
                   {.max_lora_rank = 11, .resident_lora_ranks = 11, .adapter_host_bytes = 200 << 10});
    EXPECT_EQ(client_results(tight, 12, Company::together), client_results(roomy, 12, Company::alone));
    const reply::RanksInfo ranks = tight.ranks();
    EXPECT_GT(ranks.adapters_on_host, 0);
    EXPECT_GT(ranks.adapters_on_disk, 0);
  }
}

TEST(Resident, SamplesThatGiveUpTheirPagesKeepTheirBits) {
  const auto sample = [](const Flags& flags) {
    Resident service("llama", flags | Flags{{"max_length", "64"}});
    StepClient first(service, {4}, 1);
    StepClient second(service, {4}, 2);
    const request::Prompt prompt{
        .tokens = {3, 41, 18}, .samples = 6, .seed = 1, .stops_at_end_of_text = false};
    const std::string one = first.sample(first.sampler(), prompt);
    const auto other = service.await<reply::Samples>(second.sample(second.sampler(), prompt)).sequences;
    EXPECT_EQ(service.await<reply::Samples>(one).sequences, other);
    return other;
  };
  EXPECT_EQ(sample({{"kv_cache_tokens", "176"}}), sample({}));
}

TEST(Resident, ModelGoesOnExactlyAfterARankIsKilled) {
  Resident service("llama", {{"num_processes", "2"}});
  const auto train = [&](bool kills) {
    StepClient client(service, {4}, 1);
    client.use(random_pass(1, 4, "cross_entropy"));
    client.use(AdamStep{.learning_rate = 0.01});
    service.await<reply::Scores>(client.use(random_pass(2, 4, "cross_entropy")));
    if (kills) ::kill(static_cast<pid_t>(service.ranks().processes.at(1)), SIGKILL);
    client.use(AdamStep{.learning_rate = 0.01});
    return service.await<reply::Scores>(client.use(random_pass(3, 4, "cross_entropy"))).log_probabilities;
  };
  const auto unbroken = train(false);
  EXPECT_EQ(train(true), unbroken);
  EXPECT_EQ(service.ranks().restarts, 1);
}

TEST(Resident, WeightsThatAreNotFiniteFailOnlyTheirOwnUpdatesAndSamples) {
  Resident service("llama", {});
  StepClient client(service, {4}, 1);
  client.use(random_pass(1, 2, "cross_entropy"));
  client.use(AdamStep{.learning_rate = 1e30, .weight_decay = 1e30});
  EXPECT_TRUE(std::isnan(service.await<reply::Scores>(client.use(random_pass(1, 2, "cross_entropy"))).loss));
  const auto message = [&](const std::string& future) {
    return std::get<reply::Refusal>(service.result_of(future)).message;
  };
  EXPECT_THAT(message(client.use(AdamStep{})), HasSubstr("no update was made"));
  EXPECT_THAT(message(client.sample(client.sampler(), {.tokens = {1, 2}, .samples = 40, .max_tokens = 3})),
              HasSubstr("not finite"));
  EXPECT_EQ(service.ranks().restarts, 0);
}

TEST(Resident, RefusesWhatItCannotServe) {
  const auto is_refused = [](std::string_view reason, const std::string& model, const Flags& flags,
                             ResidentOptions room = {}) {
    return refuses([&] { const Resident service(model, flags, room); }, {reason});
  };
  EXPECT_TRUE(is_refused("does not continue texts", "llama_score", {}));
  EXPECT_TRUE(is_refused("use bf16", "llama", {{"fp16", "true"}}));
  EXPECT_TRUE(is_refused("positions", "gpt2", {{"max_length", "100000"}}));
  EXPECT_TRUE(is_refused("cannot fit", "llama", {{"device_memory", "100KiB"}}));
  EXPECT_TRUE(
      is_refused("kv_cache_tokens is 32", "llama", {{"max_length", "64"}, {"kv_cache_tokens", "32"}}));
  EXPECT_TRUE(is_refused("no room for max_lora_rank 128", "llama", {},
                         {.max_lora_rank = 128, .resident_lora_ranks = 8}));
}

}  // namespace
}  // namespace troupe::test
