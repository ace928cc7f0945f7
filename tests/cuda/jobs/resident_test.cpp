// The step service's ranks on the stand-in.
#include "tests/harness/resident.hpp"

#include "tests/cuda/jobs/cuda_job.hpp"

namespace troupe::test {
namespace {

class CudaResident : public CudaJob {
 protected:
  static void expect_cpu_results(const std::string& model, const Flags& flags, double within) {
    const ResidentOptions room{.max_lora_rank = 8, .resident_lora_ranks = 8, .adapter_host_bytes = 0};
    const Flags small = flags | Flags{{"sampling_batch_size", "8"}, {"gpu_self_check", "never"}};
    Resident cpu(model, small, room);
    Resident gpu(model, small | Flags{{"use_cpu", "false"}}, room, standin());
    const auto alone = client_results(gpu, 2, Company::alone);
    EXPECT_EQ(client_results(gpu, 2, Company::together), alone);
    EXPECT_GT(gpu.ranks().shared_passes, 0);
    EXPECT_EQ(gpu.ranks().restarts, 0);
    const auto expected = client_results(cpu, 2, Company::alone);
    for (size_t client = 0; client < alone.size(); ++client) {
      ASSERT_EQ(alone[client].size(), expected[client].size());
      for (size_t i = 0; i < alone[client].size(); ++i)
        EXPECT_NEAR(alone[client][i], expected[client][i],
                    within * std::max(1.0, std::abs(expected[client][i])));
    }
  }
};

TEST_F(CudaResident, GivesTheCpusResultsAndTheSoloBits) {
  expect_cpu_results("llama", {{"bf16", "false"}, {"num_processes", "4"}, {"tensor_parallel_size", "2"}},
                     tolerance);
}

TEST_F(CudaResident, DoesSoWithExperts) {
  expect_cpu_results("qwen3_moe", {{"bf16", "false"}, {"num_processes", "2"}, {"expert_parallel_size", "2"}},
                     tolerance);
}

TEST_F(CudaResident, DoesSoOnAQuantisedBaseInBf16) {
  expect_cpu_results("qwen2", {{"bf16", "true"}, {"load_in_4bit", "true"}, {"num_processes", "1"}},
                     4 * 0x1p-8);
}

}  // namespace
}  // namespace troupe::test
