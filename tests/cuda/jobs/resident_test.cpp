// The step service's ranks on the stand-in.
#include "tests/harness/resident.hpp"

#include "tests/cuda/jobs/cuda_job.hpp"

namespace troupe::test {
namespace {

class CudaResident : public CudaJob {
 protected:
  static void expect_cpu_results(const std::string& model, const Flags& flags) {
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
                    tolerance * std::max(1.0, std::abs(expected[client][i])));
    }
  }
};

TEST_F(CudaResident, GivesTheCpusResultsAndTheSoloBits) {
  expect_cpu_results("llama", {{"bf16", "false"}, {"num_processes", "4"}, {"tensor_parallel_size", "2"}});
}

TEST_F(CudaResident, DoesSoWithExperts) {
  expect_cpu_results("qwen3_moe", {{"bf16", "false"}, {"num_processes", "2"}, {"expert_parallel_size", "2"}});
}

// Two back ends' log-probabilities of one token differ by all of their roundings, and their samples may part.
// So each back end's scores and samples are measured against what fp32 makes of the same tokens.
TEST_F(CudaResident, RoundsAQuantisedBaseInBf16NoWorseThanTheCpu) {
  const Flags base{{"load_in_4bit", "true"},
                   {"num_processes", "1"},
                   {"sampling_batch_size", "8"},
                   {"gpu_self_check", "never"}};
  const ResidentOptions room{.max_lora_rank = 8};
  Resident exact("qwen2", base, room);
  Resident cpu("qwen2", base | Flags{{"bf16", "true"}}, room);
  Resident gpu("qwen2", base | Flags{{"bf16", "true"}, {"use_cpu", "false"}}, room, standin());
  EXPECT_EQ(client_results(gpu, 2, Company::together), client_results(gpu, 2, Company::alone));

  const auto squared_errors = [&](Resident& service) {
    StepClient own(service, {8}, 1);
    StepClient reference(exact, {8}, 1);
    for (StepClient* client : {&own, &reference}) {
      client->use(random_pass(1, 4, "cross_entropy"));
      client->use(descent(1e-2));
    }
    const steps::request::Prompt prompt{
        .tokens = {3}, .samples = 6, .max_tokens = 12, .seed = 1, .stops_at_end_of_text = false};
    const auto samples = service.await<steps::reply::Samples>(own.sample(own.sampler(), prompt)).sequences;
    steps::request::Pass pass{.loss = "cross_entropy", .backward = false};
    for (const Completion& sample : samples) {
      steps::Datum& datum = pass.data.emplace_back(
          steps::Datum{{3}, {sample.ids.begin(), sample.ids.end()}, {{"weights", std::vector<float>(12)}}});
      datum.tokens.insert(datum.tokens.end(), sample.ids.begin(), sample.ids.end() - 1);
    }
    const auto scored = service.await<steps::reply::Scores>(own.use(pass)).log_probabilities;
    const auto wanted = exact.await<steps::reply::Scores>(reference.use(pass)).log_probabilities;
    std::array<double, 2> sums{};
    for (size_t row = 0; row < wanted.size(); ++row) {
      for (size_t i = 0; i < wanted[row].size(); ++i) {
        sums[0] += std::pow(scored[row][i] - wanted[row][i], 2);
        sums[1] += std::pow(samples[row].log_probabilities[i] - wanted[row][i], 2);
      }
    }
    return sums;
  };
  const std::array<double, 2> on_cpu = squared_errors(cpu);
  for (const double on_gpu : squared_errors(gpu)) EXPECT_LT(std::sqrt(on_gpu), 2 * std::sqrt(on_cpu[0]));
}

}  // namespace
}  // namespace troupe::test
