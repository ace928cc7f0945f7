// The short cuts that planning takes for deep models and large groups give what the long way would.
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "core/random.hpp"
#include "job/setup/layer_sample.hpp"
#include "job/setup/memory_limit.hpp"
#include "model/families/families.hpp"
#include "model/plan/place.hpp"
#include "tests/harness/silent_observer.hpp"
#include "tests/harness/thread_job.hpp"

namespace troupe::test {
namespace {

// Returns how many models the sample has.
size_t check_sample_of(const Json& changes) {
  const Scratch scratch;
  Json config{{"model_type", "qwen3_moe"},
              {"vocab_size", 64},
              {"hidden_size", 32},
              {"intermediate_size", 48},
              {"moe_intermediate_size", 16},
              {"num_hidden_layers", 31},
              {"num_attention_heads", 4},
              {"num_key_value_heads", 2},
              {"num_experts", 4},
              {"num_experts_per_tok", 2}};
  config.update(changes);
  write_json(scratch / "config.json", config);
  SilentObserver observer;
  const JobRequest request{given({{"model_name_or_path", scratch.path()},
                                  {"num_processes", "8"},
                                  {"tensor_parallel_size", "2"},
                                  {"sequence_parallel_size", "2"},
                                  {"expert_parallel_size", "2"},
                                  {"zero_stage", "3"},
                                  {"offload_param_device", "cpu"},
                                  {"activation_offloading", "true"}})};
  const Settings settings = parse_settings(request.settings);
  const JobModel job(settings, request, {.scratch = scratch.path(), .need = Need::shapes}, observer);
  AssumedRates rates = AssumedRates::of(settings, {.capability = 90});
  rates.flops = 1e9;  // So that a window saves time.
  const Workload workload{.train_rows = 100, .train_capacity = {200, 2, 198, 100}};
  const RecordingOptions options = recording_options_of(Purpose::training, settings, workload, 0);
  const Mesh mesh(settings);
  const auto pass = [&](const Tape& tape) { return PassCost(tape, mesh, rates); };
  const auto state = [&](const Tape& tape) { return StateCost(tape, sharding_of(settings, 0), mesh, rates); };

  const Tape whole = record(job.model, options);
  const LayerSample sample(job, job.model, settings, workload.train_capacity, rates);
  const std::vector<Tape> tapes = sample.record(options);
  const StepEstimate wanted = StepEstimate::of(pass(whole), state(whole), settings, workload, rates);
  const StepEstimate got = StepEstimate::of(sample.of_whole(tapes, pass), sample.of_whole(tapes, state),
                                            settings, workload, rates);
  EXPECT_NEAR(got.seconds / wanted.seconds, 1, 1e-9);
  EXPECT_EQ(got.traffic.sent, wanted.traffic.sent);
  EXPECT_EQ(got.traffic.copied, wanted.traffic.copied);
  EXPECT_LE(sample.of_whole(tapes, least_arena), least_arena(whole));
  return tapes.size();
}

TEST(LayerSample, CostsWhatTheWholeModelDoes) {
  EXPECT_EQ(check_sample_of(Json::object()), 2);
  EXPECT_EQ(check_sample_of({{"decoder_sparse_step", 3}}), 1);
  Json windowed{{"model_type", "gpt_oss"}, {"num_local_experts", 4}, {"head_dim", 8}, {"sliding_window", 16}};
  for (int layer = 0; layer < 31; ++layer)
    windowed["layer_types"].push_back(layer % 3 == 2 ? "full_attention" : "sliding_attention");
  EXPECT_EQ(check_sample_of(windowed), 2);
  windowed["layer_types"][21] = "full_attention";
  EXPECT_EQ(check_sample_of(windowed), 1);
}

TEST(LargestMemory, IsThatOfTheFullestSequenceRank) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    const RandomKey key(seed);
    const int64_t key_heads = 1 + key[0].below(3);
    const int64_t heads = key_heads * (2 + key[1].below(3));
    const int64_t ranks = 2 + key[2].below(heads - 1);
    const int64_t tokens = 200 + key[3].below(50);
    const Json config{{"model_type", "llama"},
                      {"vocab_size", 8},
                      {"hidden_size", 8},
                      {"head_dim", 32},
                      {"intermediate_size", 8},
                      {"num_hidden_layers", 2},
                      {"num_attention_heads", heads},
                      {"num_key_value_heads", key_heads}};
    const Model model = make_model({config, "the test"});
    const Settings settings = settings_of(
        {{"num_processes", std::to_string(ranks)}, {"sequence_parallel_size", std::to_string(ranks)}});
    const Workload workload{1, 0, {tokens, 1, tokens - 1, tokens}};
    int64_t most = 0;
    for (int64_t rank = 0; rank < ranks; ++rank)
      most = std::max(most, planned_memory({model, settings, workload, rank}, settings).activations);
    EXPECT_EQ(largest_memory(model, settings, workload).activations, most) << seed;
  }
}

}  // namespace
}  // namespace troupe::test
