// The other objectives and the sampler on the stand-in, against the CPU.
#include "tests/cuda/jobs/cuda_job.hpp"
#include "tests/harness/letter_jobs.hpp"

namespace troupe::test {
namespace {

class GpuPostTraining : public CudaJob {
 protected:
  testing::AssertionResult agrees_with_cpu(const Flags& job, double within = 10 * tolerance) {
    const Flags flags = Flags{{"num_processes", "1"}, {"bf16", "false"}, {"save_dtype", "float32"}} | job;
    const fs::path cpu = scratch_ / "cpu";
    for (const Ended& ended :
         {run(flags), run_program(command(
                          "train", flags | Flags{{"output_dir", cpu}, {"overwrite_output_dir", "true"}}))}) {
      if (ended.status != 0) return testing::AssertionFailure() << ended.messages;
    }
    const Json got = logged(out_, "loss").back();
    const Json expected = logged(cpu, "loss").back();
    for (const auto& [key, value] : expected.items()) {
      const auto number = value.get<double>();
      if (key != "elapsed_seconds" &&
          !(std::abs(got.at(key).get<double>() - number) <= within * std::max(0.1, std::abs(number))))
        return testing::AssertionFailure() << got << " differs in " << key << " from " << expected;
    }
    return tensors_near(read_tensors(out_), read_tensors(cpu), within);
  }
};

TEST_F(GpuPostTraining, PreferencesGiveTheCpusResult) {
  const Flags split{{"num_processes", "2"}, {"tensor_parallel_size", "2"}};
  EXPECT_TRUE(agrees_with_cpu(letter_job(scratch_, "qwen3", "dpo") | split));
  EXPECT_TRUE(agrees_with_cpu(letter_job(scratch_, "qwen3", "kto")));
  EXPECT_TRUE(agrees_with_cpu(letter_job(scratch_, "qwen3", "reward")));
  const Flags half{{"bf16", "true"}, {"loss_type", "sft"}, {"max_steps", "1"}};
  EXPECT_TRUE(agrees_with_cpu(letter_job(scratch_, "qwen3", "dpo") | half, 16 * 0x1p-8));
}

TEST_F(GpuPostTraining, GrpoSamplesAndLearnsWhatTheCpuDoes) {
  const Flags judged{{"reward_model_name_or_path", scratch_ / "judge"},
                     {"beta", "0.1"},
                     {"max_completion_length", "5"},
                     {"top_p", "0.9"}};
  ASSERT_EQ(run_program(command("train", letter_job(scratch_, "llama", "reward") |
                                             Flags{{"output_dir", scratch_ / "judge"}}))
                .status,
            0);
  EXPECT_TRUE(agrees_with_cpu(letter_job(scratch_, "qwen3_5", "grpo") | judged));
}

}  // namespace
}  // namespace troupe::test
