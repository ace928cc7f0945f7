// The checkpoints of an adapter on experts.
#include "tests/api/cli/saving_fixture.hpp"

namespace troupe::test {
namespace {

using ExpertCheckpoints = SavingJobs;

TEST_F(ExpertCheckpoints, ResumeWithOtherExpertRanks) {
  const Flags lora{{"model_name_or_path", fixture("models/qwen3_moe")},
                   {"use_peft", "true"},
                   {"lora_r", "2"},
                   {"lora_dropout", "0"},
                   {"lora_target_modules", "all-linear"},
                   {"max_steps", "7"}};
  const Flags two{{"num_processes", "2"}, {"per_device_train_batch_size", "1"}, {"zero_stage", "3"}};
  ASSERT_TRUE(succeeds("spread", lora | two | Flags{{"expert_parallel_size", "2"}}));
  ASSERT_TRUE(succeeds("whole", lora | two | from("spread/checkpoint-5")));
  EXPECT_TRUE(
      tensors_near(read_tensors(scratch_ / "whole"), read_tensors(scratch_ / "spread"), fp32_tolerance));
}

}  // namespace
}  // namespace troupe::test
