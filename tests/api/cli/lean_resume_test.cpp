// Checkpoints of 8-bit moments and of pure bf16, and `verify` on such jobs.
#include "tests/api/cli/saving_fixture.hpp"
#include "tests/harness/lean_jobs.hpp"

namespace troupe::test {
namespace {

class LeanResume : public SavingJobs {
 protected:
  Tensors change_in(const std::string& name) const {
    return change_between(read_tensors(scratch_ / "model"), read_tensors(scratch_ / name));
  }

  const Flags job_ = blocked_job(scratch_) | Flags{{"per_device_train_batch_size", "2"},
                                                   {"max_steps", "4"},
                                                   {"save_strategy", "steps"},
                                                   {"save_steps", "2"}};
  const Flags sharded_{{"num_processes", "4"},
                       {"tensor_parallel_size", "2"},
                       {"zero_stage", "3"},
                       {"per_device_train_batch_size", "1"}};
  const Flags offloaded_{{"offload_optimizer_device", "cpu"}};
};

TEST_F(LeanResume, TheSameLayoutGoesOnBitForBit) {
  int index = 0;
  for (const Flags& variant :
       {eight_bit_moments() | sharded_, pure_bf16() | Flags{{"gradient_accumulation_steps", "2"}},
        pure_bf16() | eight_bit_moments() | sharded_ | offloaded_}) {
    const std::string whole = fmt::format("whole{}", ++index);
    ASSERT_TRUE(succeeds(whole, job_ | variant));
    ASSERT_TRUE(succeeds(whole + "again", job_ | variant | from(whole + "/checkpoint-2"), {"Resuming from"}));
    EXPECT_TRUE(are_identical(whole + "again", whole)) << index;
  }
}

TEST_F(LeanResume, AnotherLayoutTakesUpTheCheckpoint) {
  const Flags job = job_ | eight_bit_moments();
  ASSERT_TRUE(succeeds("sharded", job | sharded_));
  ASSERT_TRUE(succeeds("alone", job | offloaded_ | from("sharded/checkpoint-2")));
  EXPECT_TRUE(tensors_near(change_in("alone"), change_in("sharded"), 1e-3));

  const Flags decaying = job | pure_bf16() | decay_alone();
  ASSERT_TRUE(succeeds("pure-alone", decaying));
  ASSERT_TRUE(succeeds("pure-sharded", decaying | sharded_ | from("pure-alone/checkpoint-2")));
  EXPECT_TRUE(change_in("pure-sharded") == change_in("pure-alone"));
}

TEST_F(LeanResume, ARunMayTurnLeanMidway) {
  ASSERT_TRUE(succeeds("plain", job_));
  ASSERT_TRUE(succeeds("lean", job_ | eight_bit_moments() | pure_bf16() | from("plain/checkpoint-2")));
  EXPECT_NEAR(logged(scratch_ / "lean", "loss").back()["loss"].get<double>() /
                  logged(scratch_ / "plain", "loss").back()["loss"].get<double>(),
              1, 4 * 0x1p-8);
}

TEST_F(LeanResume, VerifyAcceptsALeanJob) {
  const Flags flags =
      job_ | pure_bf16() | eight_bit_moments() | sharded_ | offloaded_ | Flags{{"steps", "2"}};
  EXPECT_TRUE(ends_with(0, run_program(command("verify", flags)), {}));
  const Flags small_steps{{"optim", "sgd"}, {"learning_rate", "0.003"}};
  EXPECT_TRUE(ends_with(0, run_program(command("verify", flags | small_steps)), {}));
}

}  // namespace
}  // namespace troupe::test
