// 8-bit moments and pure bf16 on the stand-in.

#include "tests/cuda/jobs/cuda_job.hpp"
#include "tests/harness/lean_jobs.hpp"

namespace troupe::test {
namespace {

class LeanOnGpus : public CudaJob {
 protected:
  const Flags job_ = blocked_job(scratch_) | Flags{{"num_processes", "2"},
                                                   {"per_device_train_batch_size", "1"},
                                                   {"gradient_accumulation_steps", "2"},
                                                   {"max_steps", "2"},
                                                   {"logging_steps", "1"},
                                                   {"bf16", "false"}};
};

// A few moments may take the next code.
TEST_F(LeanOnGpus, EightBitMomentsMatchTheCpuAndResumeExactly) {
  const Flags flags = job_ | eight_bit_moments() | Flags{{"tensor_parallel_size", "2"}};
  const Flags saving{{"save_strategy", "steps"}, {"save_steps", "1"}};
  ASSERT_TRUE(matches_cpu(flags | saving, {}, tolerance, 1e-3));
  const Tensors whole = read_tensors(out_);
  fs::rename(out_, scratch_ / "whole");
  ASSERT_EQ(run(flags | Flags{{"resume_from_checkpoint", scratch_ / "whole/checkpoint-1"}}).status, 0);
  EXPECT_TRUE(read_tensors(out_) == whole);
}

TEST_F(LeanOnGpus, BothBackEndsRoundEachWeightAlike) {
  EXPECT_TRUE(
      matches_cpu(job_ | pure_bf16() | decay_alone() | Flags{{"zero_stage", "1"}}, {}, 4 * 0x1p-8, 0));
}

// The step is so large that the weights' last bits do not matter.
TEST_F(LeanOnGpus, VerifyAcceptsOffloadedGradientsInBf16) {
  const Flags flags = job("qwen3", pure_bf16() | Flags{{"use_cpu", "false"},
                                                       {"offload_optimizer_device", "cpu"},
                                                       {"steps", "1"},
                                                       {"learning_rate", "4096"},
                                                       {"max_grad_norm", "0"}});
  const Ended ended = run_program(command("verify", flags), standin());
  EXPECT_EQ(ended.status, 0) << ended.messages;
}

}  // namespace
}  // namespace troupe::test
