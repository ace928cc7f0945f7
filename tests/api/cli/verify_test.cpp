#include <gtest/gtest.h>

#include "tests/harness/program.hpp"
#include "tests/harness/thread_job.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

Flags job(const Flags& more = {}) {
  return fixture_job("qwen2") |
         Flags{{"num_processes", "4"},
               {"tensor_parallel_size", "2"},
               {"sequence_parallel_size", "2"},
               {"zero_stage", "3"},
               {"gradient_checkpointing", "true"},
               {"per_device_train_batch_size", "2"},
               {"eval_split", "0.2"},
               {"eval_steps", "1"}} |
         more;
}

TEST(Verify, AcceptsASoundLayoutInEachPrecisionAndLeavesNothing) {
  for (const Flags& variant :
       {Flags{}, Flags{{"bf16", "true"}}, Flags{{"fp16", "true"}, {"initial_scale_power", "8"}},
        Flags{{"optim", "sgd"}, {"offload_param_device", "cpu"}}}) {
    const Scratch scratch;
    const Ended ended = run_program(command("verify", job(variant | Flags{{"output_dir", scratch / "out"}})),
                                    {{"TMPDIR", scratch.path()}});
    EXPECT_EQ(ended.status, 0) << ended.messages;
    EXPECT_TRUE(mentions(ended.output, {"one-rank result in 3 steps, with 2 of 2 layers"}));
    EXPECT_TRUE(std::filesystem::is_empty(scratch.path()));
  }
}

TEST(Verify, NamesTheFirstTensorBeyondTheTolerance) {
  const Ended ended =
      run_program(command("verify", job({{"bf16", "true"}, {"tolerance", "4e-3"}, {"steps", "1"}})));
  EXPECT_EQ(ended.status, 1);
  EXPECT_TRUE(mentions(ended.messages, {"first in step 1 in the gradient of ", ".weight"}));
}

TEST(Verify, LeavesOutTheWarmUpSoThatTheWeightsMove) {
  const Ended ended = run_program(command("verify", job({{"warmup_steps", "500"}, {"steps", "1"}})));
  EXPECT_TRUE(mentions(ended.messages, {"lr 5e-05"}));
}

TEST(Verify, TakesFewerLayersIfOneRankCannotHoldThemAll) {
  const Scratch scratch;
  const Flags deep =
      job(random_job(scratch, {{"num_hidden_layers", 8}, {"num_attention_heads", 4}}, {9, 5, 7}) |
          Flags{{"device_memory", "200KB"}});
  const Ended ended = run_program(command("verify", deep));
  EXPECT_EQ(ended.status, 0) << ended.messages;
  EXPECT_TRUE(mentions(ended.output, {"with 2 of 8 layers"}));
}

}  // namespace
}  // namespace troupe::test
