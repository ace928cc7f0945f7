// Checkpoints of RMSprop, which hold one moment.
#include "tests/api/cli/saving_fixture.hpp"

namespace troupe::test {
namespace {

class RmspropResume : public SavingJobs {
 protected:
  const Flags job_{{"optim", "rmsprop"}, {"learning_rate", "3e-4"}, {"max_steps", "4"}, {"save_steps", "2"}};
};

TEST_F(RmspropResume, GoesOnBitForBit) {
  const Flags flags = job_ | Flags{{"bf16", "true"},
                                   {"num_processes", "2"},
                                   {"zero_stage", "3"},
                                   {"offload_optimizer_device", "cpu"},
                                   {"per_device_train_batch_size", "1"}};
  ASSERT_TRUE(succeeds("whole", flags));
  ASSERT_TRUE(succeeds("again", flags | from("whole/checkpoint-2"), {"Resuming from"}));
  EXPECT_TRUE(are_identical("again", "whole"));
}

TEST_F(RmspropResume, NeitherItNorAdamWTakesTheOthersMoments) {
  const Flags adamw = job_ | Flags{{"optim", "adamw_torch"}};
  ASSERT_TRUE(succeeds("one", job_));
  ASSERT_TRUE(succeeds("two", adamw));
  EXPECT_TRUE(is_refused("as-adamw", adamw | from("one/checkpoint-2"), {"optim", "keep the optimizer"}));
  EXPECT_TRUE(is_refused("as-rmsprop", job_ | from("two/checkpoint-2"), {"optim", "keep the optimizer"}));
}

}  // namespace
}  // namespace troupe::test
