#include <gtest/gtest.h>

#include <algorithm>

#include "core/environment.hpp"
#include "job/setup/assumed_rates.hpp"
#include "tests/harness/program.hpp"
#include "tests/harness/thread_job.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

Json plan_of(const Flags& flags) {
  Words words = command("plan", flags);
  words.emplace_back("--json");
  const Ended ended = run_program(words);
  EXPECT_EQ(ended.status, 0) << ended.messages;
  return Json::parse(ended.output);
}

Flags settings_in(const Json& proposal) { return proposal["settings"].get<Flags>(); }

double sent_in(const Json& plan) {
  double total = 0;
  for (const Json& bytes : plan.at("bytes_per_step")) total += bytes.get<double>();
  return total;
}

double seconds_in(const Json& plan) { return plan.at("modelled_step_seconds"); }

// The shapes of Qwen2.5-32B and 7B.
void write_qwen_config(const Scratch& scratch, bool large) {
  write_json(scratch / "config.json", {{"model_type", "qwen2"},
                                       {"vocab_size", 152064},
                                       {"hidden_size", large ? 5120 : 3584},
                                       {"intermediate_size", large ? 27648 : 18944},
                                       {"num_hidden_layers", large ? 64 : 28},
                                       {"num_attention_heads", large ? 40 : 28},
                                       {"num_key_value_heads", large ? 8 : 4}});
}

// The last two settings keep spare memory from being spent, so that a plan equals its proposal.
Flags on_eight_small_gpus(const Scratch& scratch, bool large) {
  write_qwen_config(scratch, large);
  return {{"model_name_or_path", scratch.path()},
          {"num_processes", "8"},
          {"device_memory", "24GB"},
          {"bf16", "true"},
          {"gpu_link", "pcie"},
          {"max_length", "4096"},
          {"per_device_train_batch_size", "1"},
          {"gradient_accumulation_steps", "8"},
          {"keep_activations", "false"},
          {"head_chunk_size", "1024"}};
}

Flags usual_layout(bool offloads) {
  return {{"zero_stage", "3"},
          {"gradient_checkpointing", "true"},
          {"offload_optimizer_device", offloads ? "cpu" : "none"}};
}

TEST(PlanCommand, FindsALayoutForAModelThatHasOnlyAConfig) {
  const Scratch scratch;
  write_qwen_config(scratch, true);
  const Flags job{{"model_name_or_path", scratch.path()},
                  {"num_processes", "8"},
                  {"tensor_parallel_size", "2"},
                  {"zero_stage", "2"},
                  {"bf16", "true"},
                  {"gradient_checkpointing", "true"},
                  {"max_length", "16384"},
                  {"per_device_train_batch_size", "1"},
                  {"gradient_accumulation_steps", "2"},
                  {"head_chunk_size", "1024"},
                  {"keep_activations", "false"},
                  {"device_memory", "96GB"}};
  const Json plan = plan_of(job);
  EXPECT_EQ(plan["parameters"], 32'763'876'352);
  EXPECT_EQ(plan["global_batch_size"], 8);
  EXPECT_EQ(plan["fits"], false);
  ASSERT_FALSE(plan["proposals"].empty());
  for (const Json& proposal : plan["proposals"]) {
    const Json proposed = plan_of(job | settings_in(proposal));
    EXPECT_EQ(proposed["fits"], true);
    EXPECT_EQ(proposed["proposals"], Json::array());
    for (const char* key :
         {"memory", "host_memory", "bytes_per_step", "offload_bytes_per_step", "modelled_step_seconds"})
      EXPECT_EQ(proposed.at(key), proposal.at(key)) << key;
    EXPECT_EQ(proposed["global_batch_size"], 8);
  }
  EXPECT_TRUE(mentions(run_program(command("plan", job)).output,
                       {"4 data x 2 tensor", "optimizer state", "data group", "does not fit",
                        "--zero_stage 3", "sent in the data group", "modelled, not measured", "gpu_link"}));
}

TEST(PlanCommand, PlacesAMixtureOfExpertsOnEightGpus) {
  const Scratch scratch;
  // The shape of Qwen3-30B-A3B.
  write_json(scratch / "config.json", {{"model_type", "qwen3_moe"},
                                       {"vocab_size", 151936},
                                       {"hidden_size", 2048},
                                       {"num_hidden_layers", 48},
                                       {"num_attention_heads", 32},
                                       {"head_dim", 128}});
  const Flags job{{"model_name_or_path", scratch.path()},
                  {"num_processes", "8"},
                  {"device_memory", "80GiB"},
                  {"bf16", "true"},
                  {"gpu_link", "nvlink"},
                  {"max_length", "4096"},
                  {"per_device_train_batch_size", "1"}};
  const Json plan = plan_of(job);
  EXPECT_EQ(plan["parameters"], 30'532'122'624);
  EXPECT_EQ(plan["fits"], false);
  const Json placed = plan_of(job | settings_in(plan["proposals"].at(0)));
  EXPECT_EQ(placed["fits"], true);
  EXPECT_GT(placed["mesh"]["expert"], 1);
  EXPECT_GT(placed["bytes_per_step"]["expert"], 0);
}

TEST(PlanCommand, TheFirstProposalSendsNoMoreThanTheUsualLayout) {
  for (const auto& [large, lora] : {std::pair{true, true}, {true, false}, {false, false}}) {
    SCOPED_TRACE(fmt::format("{} {}", large ? "32B" : "7B", lora ? "LoRA" : "full"));
    const Scratch scratch;
    const Flags job = on_eight_small_gpus(scratch, large) | Flags{{"use_peft", lora ? "true" : "false"}};
    // Beside CUDA's workspaces, the large model's weights must go to the host too.
    const Json usual =
        plan_of(job | usual_layout(!lora) | Flags{{"offload_param_device", large && !lora ? "cpu" : "none"}});
    ASSERT_EQ(usual["fits"], true);
    const Json proposals = plan_of(job)["proposals"];
    EXPECT_LE(sent_in(proposals.at(0)), sent_in(usual));
    EXPECT_LE(seconds_in(proposals.at(0)), seconds_in(usual));
    EXPECT_TRUE(std::ranges::is_sorted(proposals.get<std::vector<Json>>(), {}, seconds_in));
    // Only the large model's state cannot stay on the devices.
    EXPECT_EQ(std::ranges::all_of(proposals.get<std::vector<Json>>(),
                                  [](const Json& each) { return each.at("host_memory") > 0; }),
              large && !lora);
  }
}

// The search schedules a sharding once, and takes the result for every micro-batch and sequence group.
TEST(PlanCommand, TheDataGroupsTrafficFollowsFromTheShardingAlone) {
  const Scratch scratch;
  const Flags job =
      on_eight_small_gpus(scratch, false) | usual_layout(true) | Flags{{"device_memory", "1TB"}};
  const Json plan = plan_of(job);
  const double parameters = plan["parameters"];
  const double sent = plan["bytes_per_step"]["data"];
  // Eight times two gathers in bf16 and a reduction in fp32, less the gathers that the two ends save.
  EXPECT_NEAR(sent / (8 * parameters * (2 + 2 + 4) * 7 / 8), 0.97, 0.03);
  for (const Flags& other :
       {Flags{{"gradient_checkpointing", "false"}}, Flags{{"sequence_parallel_size", "4"}},
        Flags{{"per_device_train_batch_size", "2"}}})
    EXPECT_EQ(plan_of(job | other)["bytes_per_step"]["data"], plan["bytes_per_step"]["data"]);
  // A shard's gradient leaves eight times and returns seven times, and its weights return once.
  EXPECT_NEAR(plan["offload_bytes_per_step"].get<double>() / (parameters / 8 * (15 * 4 + 2)), 1, 0.01);
  EXPECT_NEAR(plan["host_memory"].get<double>() / (parameters * 18), 1, 0.01);
}

TEST(PlanCommand, TheModelledStepFollowsTheLinkAndTheWork) {
  const Scratch scratch;
  const Flags job = on_eight_small_gpus(scratch, false) |
                    Flags{{"device_memory", "1TB"}, {"zero_stage", "3"}, {"gpu_link", "nvlink"}};
  const Json fast = plan_of(job);
  // Six operations for each parameter and token are most of the work.
  const double matmul_seconds =
      6 * fast["parameters"].get<double>() * 8 * 4096 / fast["assumed"]["flops"].get<double>();
  EXPECT_NEAR(seconds_in(fast) / matmul_seconds, 1.25, 0.25);
  EXPECT_NEAR(seconds_in(plan_of(job | Flags{{"gradient_checkpointing", "true"}})) / seconds_in(fast), 1.25,
              0.15);
  EXPECT_GT(seconds_in(plan_of(job | Flags{{"offload_optimizer_device", "cpu"}})), 1.5 * seconds_in(fast));

  const Json slow = plan_of(job | Flags{{"gpu_link", "pcie"}});
  EXPECT_NEAR(seconds_in(slow) / (sent_in(slow) / slow["assumed"]["link_bytes_per_second"].get<double>()),
              1.05, 0.05);
  const Json two_hosts = plan_of(job | Flags{{"num_machines", "2"}, {"offload_optimizer_device", "cpu"}});
  EXPECT_GT(seconds_in(two_hosts),
            sent_in(two_hosts) / two_hosts["assumed"]["network_bytes_per_second"].get<double>());
  EXPECT_EQ(two_hosts["host_memory"], 4 * two_hosts["memory"]["offloaded"].get<int64_t>());
}

TEST(PlanCommand, OffersNothingToAJobThatFits) {
  const Scratch scratch;
  const std::string output =
      run_program(command("plan", on_eight_small_gpus(scratch, false) | usual_layout(true))).output;
  EXPECT_TRUE(mentions(output, {"The job fits in 24GB", "all 8 ranks", "128 GiB", "offload copies",
                                "PCIe at 15 GB/s", "host's memory is not checked"}));
  EXPECT_EQ(output.find("These fit"), std::string::npos);
}

TEST(PlanCommand, ProposesNoOffloadThatTheHostCannotHold) {
  const Scratch scratch;
  Flags job = on_eight_small_gpus(scratch, true) | Flags{{"use_cpu", "false"}, {"num_processes", "4"}};
  job.erase("device_memory");
  const Json plan = plan_of(job);
  EXPECT_EQ(plan["fits"], false);
  for (const Json& proposal : plan["proposals"]) EXPECT_LE(proposal["host_memory"], host_memory());
  EXPECT_FALSE(plan_of(job | Flags{{"device_memory", "80GiB"}})["proposals"].empty());
}

// The shapes of Llama 3.1 70B and 8B, with NF4 weights and an adapter.
Flags qlora_on_small_gpus(const Scratch& scratch, bool large) {
  write_json(scratch / "config.json", {{"model_type", "llama"},
                                       {"vocab_size", 128256},
                                       {"hidden_size", large ? 8192 : 4096},
                                       {"intermediate_size", large ? 28672 : 14336},
                                       {"num_hidden_layers", large ? 80 : 32},
                                       {"num_attention_heads", large ? 64 : 32},
                                       {"num_key_value_heads", 8},
                                       {"max_position_embeddings", 131072}});
  return {{"model_name_or_path", scratch.path()},
          {"num_processes", large ? "2" : "1"},
          {"max_length", large ? "2048" : "100000"},
          {"per_device_train_batch_size", "1"},
          {"device_memory", "24GB"},
          {"bf16", "true"},
          {"load_in_4bit", "true"},
          {"use_peft", "true"},
          {"lora_r", "16"},
          {"lora_target_modules", "all-linear"},
          {"head_chunk_size", "1024"}};
}

TEST(PlanCommand, FitsARowOfAHundredThousandTokensOnASmallGpu) {
  const Scratch scratch;
  const Flags job = qlora_on_small_gpus(scratch, false);
  const Json plan = plan_of(
      job | Flags{{"activation_offloading", "true"}, {"mlp_tile_size", "4096"}, {"gpu_attention", "own"}});
  EXPECT_EQ(plan["fits"], true);
  EXPECT_GT(plan["memory"]["workspaces"], 0);
  // All inputs but the last block's go to the host and back.
  constexpr int64_t inputs = int64_t{31} * 100'000 * 4096 * 2;
  EXPECT_EQ(plan["host_memory"], inputs);
  EXPECT_EQ(plan["offload_bytes_per_step"], 2 * inputs);

  const Json unaided = plan_of(job);
  EXPECT_EQ(unaided["fits"], false);
  const Flags proposed = settings_in(unaided["proposals"].at(0));
  EXPECT_TRUE(proposed.contains("activation_offloading") && proposed.contains("mlp_tile_size"));
  EXPECT_EQ(plan_of(job | proposed)["memory"], unaided["proposals"][0]["memory"]);
}

TEST(PlanCommand, FitsSeventyBillionWeightsOnTwoSmallGpus) {
  const Scratch scratch;
  const Json plan = plan_of(qlora_on_small_gpus(scratch, true) | Flags{{"use_bnb_nested_quant", "true"},
                                                                       {"tensor_parallel_size", "2"},
                                                                       {"activation_offloading", "true"},
                                                                       {"zero_stage", "2"},
                                                                       {"offload_optimizer_device", "cpu"}});
  EXPECT_EQ(plan["parameters"].get<int64_t>() / 1'000'000'000, 70);
  EXPECT_EQ(plan["fits"], true);
}

TEST(PlanCommand, FitsSevenBillionTrainedWeightsOnALargeGpuByChangingTheNumbers) {
  const Scratch scratch;
  write_qwen_config(scratch, false);
  const Flags job{{"model_name_or_path", scratch.path()},
                  {"num_processes", "1"},
                  {"device_memory", "80GB"},
                  {"bf16", "true"},
                  {"max_length", "1024"},
                  {"per_device_train_batch_size", "8"}};
  const Json pure = plan_of(job | Flags{{"pure_bf16", "true"}, {"gradient_checkpointing", "true"}});
  EXPECT_EQ(pure["fits"], true);
  EXPECT_EQ(pure["host_memory"], 0);

  const Json plan = plan_of(job);
  EXPECT_EQ(settings_in(plan["proposals"].at(0)).at("offload_optimizer_device"), "cpu");
  EXPECT_FALSE(plan["proposals"][0].contains("changes_the_numbers"));
  const Json& faster = plan["inexact_proposals"].back();
  EXPECT_TRUE(settings_in(faster).contains("pure_bf16"));
  EXPECT_TRUE(mentions(faster.at("changes_the_numbers").get<std::string>(), {"bf16"}));
  EXPECT_LE(2 * seconds_in(faster), seconds_in(plan["proposals"][0]));
  const std::string text = run_program(command("plan", job)).output;
  EXPECT_TRUE(mentions(text, {"give the same result", "CHANGE THE NUMBERS", "changes the numbers: updates"}));
  EXPECT_LT(text.find("give the same result"), text.find("CHANGE THE NUMBERS"));
}

// Short rows leave no work to hide offloaded weights behind.
TEST(PlanCommand, ProposesALeanerBaseOnlyAsFarAsItMust) {
  const Scratch scratch;
  Flags job = qlora_on_small_gpus(scratch, false) | Flags{{"max_length", "128"}, {"gpu_attention", "own"}};
  job.erase("load_in_4bit");
  const auto mildest_in = [&](const char* memory, const Flags& flags) {
    const Flags limited = flags | Flags{{"device_memory", memory}};
    const Flags proposed = settings_in(plan_of(limited)["inexact_proposals"].at(0));
    EXPECT_EQ(plan_of(limited | proposed)["fits"], true);
    return proposed;
  };
  EXPECT_TRUE(mildest_in("13GB", job).contains("load_in_8bit"));
  EXPECT_TRUE(mildest_in("9GB", job).contains("load_in_4bit"));
  const Flags from_full = mildest_in("24GB", job | Flags{{"use_peft", "false"}});
  EXPECT_TRUE(from_full.contains("use_peft") && !from_full.contains("load_in_4bit"));
}

TEST(AssumedRates, TakePeersForNvlinkOnlyOnBoardsThatHaveIt) {
  const auto three = [](const char* name, int capability) {
    return std::vector<Gpu>{
        {name, capability, 0, {1, 2}, "a"}, {name, capability, 0, {0}, "b"}, {name, capability, 0, {0}, "c"}};
  };
  std::vector<Gpu> boards = three("NVIDIA A100-SXM4-80GB", 80);
  EXPECT_TRUE(seem_joined_by_nvlink(boards, 2));
  EXPECT_FALSE(seem_joined_by_nvlink(boards, 3));
  EXPECT_FALSE(seem_joined_by_nvlink(three("NVIDIA H100 PCIe", 90), 2));
  EXPECT_FALSE(seem_joined_by_nvlink(three("NVIDIA L40S", 89), 2));
  boards[0].id.clear();
  EXPECT_FALSE(seem_joined_by_nvlink(boards, 2));
}

TEST(PlanCommand, CountsStepsAndTraffic) {
  const Json plan = plan_of(fixture_job("llama") | Flags{{"num_processes", "2"},
                                                         {"per_device_train_batch_size", "1"},
                                                         {"gradient_accumulation_steps", "2"}});
  EXPECT_EQ(plan["steps"], 6);
  // Between two ranks, an all-reduce sends as much as it sums. The world sums eight doubles for this model.
  EXPECT_EQ(plan["bytes_per_step"], (Json{{"world", 64}, {"data", plan["memory"]["gradients"]}}));
}

TEST(PlanCommand, RefusesAnAbsurdLength) {
  const Ended ended =
      run_program(command("plan", {{"model_name_or_path", fixture("models/llama")}, {"max_length", "2e9"}}));
  EXPECT_EQ(ended.status, 2);
  EXPECT_TRUE(mentions(ended.messages, {"lower max_length"}));
}

TEST(PlanCommand, AJobThatCannotFitIsRefusedWithALayoutThatTrains) {
  const Scratch scratch;
  Flags job =
      fixture_job("qwen2") |
      Flags{
          {"num_processes", "2"}, {"max_steps", "1"}, {"output_dir", scratch / "out"}, {"eval_split", "0.3"}};
  job["device_memory"] = fmt::format("{}KB", plan_of(job)["memory"]["device"].get<int64_t>() / 2000);
  const Ended refused = run_program(command("train", job));
  EXPECT_EQ(refused.status, 2);
  EXPECT_TRUE(mentions(refused.messages, {"cannot fit", "device_memory", "These fit", "\n  --"}));
  EXPECT_FALSE(std::filesystem::exists(scratch / "out"));

  const Json proposal = plan_of(job)["proposals"].at(0);
  ASSERT_EQ(run_program(command("train", job | settings_in(proposal))).status, 0);
  const Json allocated = logged(scratch / "out", "rank_memory").at(0)["rank_memory"][0];
  for (const auto& kind : allocated.items())
    EXPECT_LE(kind.value(), proposal["memory"][kind.key()]) << kind.key();
  EXPECT_TRUE(mentions(
      run_program(command("train", job | Flags{{"device_memory", "1KB"}, {"output_dir", scratch / "other"}}))
          .messages,
      {"No layout"}));
}

}  // namespace
}  // namespace troupe::test
