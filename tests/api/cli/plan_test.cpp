#include <gtest/gtest.h>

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

TEST(PlanCommand, FindsALayoutForAModelThatHasOnlyAConfig) {
  const Scratch scratch;
  write_json(scratch / "config.json", {{"model_type", "qwen2"},
                                       {"vocab_size", 152064},
                                       {"hidden_size", 5120},
                                       {"intermediate_size", 27648},
                                       {"num_hidden_layers", 64},
                                       {"num_attention_heads", 40},
                                       {"num_key_value_heads", 8}});
  const Flags job{{"model_name_or_path", scratch.path()},
                  {"num_processes", "8"},
                  {"tensor_parallel_size", "2"},
                  {"zero_stage", "2"},
                  {"bf16", "true"},
                  {"gradient_checkpointing", "true"},
                  {"max_length", "16384"},
                  {"per_device_train_batch_size", "1"},
                  {"gradient_accumulation_steps", "2"},
                  {"device_memory", "96GB"}};
  const Json plan = plan_of(job);
  EXPECT_EQ(plan["parameters"], 32'763'876'352);
  EXPECT_EQ(plan["global_batch_size"], 8);
  EXPECT_EQ(plan["fits"], false);
  ASSERT_FALSE(plan["proposals"].empty());
  for (const Json& proposal : plan["proposals"]) {
    const Json proposed = plan_of(job | settings_in(proposal));
    EXPECT_EQ(proposed["fits"], true);
    EXPECT_EQ(proposed["memory"], proposal["memory"]);
    EXPECT_EQ(proposed["global_batch_size"], 8);
  }
  EXPECT_TRUE(
      mentions(run_program(command("plan", job)).output,
               {"4 data x 2 tensor", "optimizer state", "data group", "does not fit", "--zero_stage 3"}));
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
