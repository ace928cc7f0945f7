// The later families on the stand-in.

#include "tests/harness/families.hpp"
#include "tests/cuda/jobs/cuda_job.hpp"

namespace troupe::test {
namespace {

class FamilyOnGpus : public CudaJob, public testing::WithParamInterface<const char*> {};

TEST_P(FamilyOnGpus, TensorRanksMatchTheCpu) {
  EXPECT_TRUE(matches_cpu(
      job(GetParam(), {{"num_processes", "2"}, {"per_device_train_batch_size", "4"}, {"max_steps", "1"}})));
}

class MixtureOnGpus : public FamilyOnGpus {};

TEST_P(MixtureOnGpus, ExpertRanksMatchTheCpu) {
  EXPECT_TRUE(matches_cpu(
      job(GetParam(), {{"tensor_parallel_size", "1"}, {"expert_parallel_size", "2"}, {"max_steps", "1"}})));
}

std::string name_of_family(const testing::TestParamInfo<const char*>& test) { return test.param; }

INSTANTIATE_TEST_SUITE_P(Dense, FamilyOnGpus, testing::ValuesIn(dense_decoders), name_of_family);
INSTANTIATE_TEST_SUITE_P(Classifier, FamilyOnGpus, testing::ValuesIn(later_classifiers), name_of_family);
INSTANTIATE_TEST_SUITE_P(, MixtureOnGpus, testing::ValuesIn(mixtures), name_of_family);

// Every token takes every expert, since rounding could otherwise change a choice. A random DeltaNet has
// outputs near zero, whose norm would magnify rounding but for a large epsilon.
TEST_F(CudaJob, LaterFamiliesRunOnTensorCores) {
  const Json experts{{"num_experts", 8}, {"num_experts_per_tok", 8}, {"moe_intermediate_size", 32}};
  for (Json config : {Json{{"model_type", "gemma2"}, {"sliding_window", 20}},
                      Json{{"model_type", "gpt_oss"}, {"intermediate_size", 32}},
                      Json{{"model_type", "qwen3_5_moe_text"},
                           {"rms_norm_eps", 0.01},
                           {"linear_num_key_heads", 2},
                           {"linear_num_value_heads", 4},
                           {"linear_key_head_dim", 32},
                           {"linear_value_head_dim", 32},
                           {"shared_expert_intermediate_size", 32}}}) {
    config.update(experts);
    std::filesystem::remove_all(scratch_ / "model");
    EXPECT_TRUE(matches_cpu_in_bf16(wide_job({}, config))) << config;
    EXPECT_EQ(result().at("slow_calls"), 0) << config;
  }
}

}  // namespace
}  // namespace troupe::test
