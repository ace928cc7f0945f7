// Offloaded activations and MLP tiles, whose streams the stand-in runs in a seeded order.

#include "tests/cuda/jobs/cuda_job.hpp"

namespace troupe::test {
namespace {

class LongRows : public CudaJob, public testing::WithParamInterface<int> {};

TEST_P(LongRows, OffloadedActivationsAndTilesMatchTheCpu) {
  const int seed = GetParam();
  const Flags model = random_job(scratch_, {{"num_hidden_layers", 4}, {"mlp_bias", true}}, {40, 5, 17, 33});
  const Flags flags = job("llama", {{"model_name_or_path", model.at("model_name_or_path")},
                                    {"dataset_name", model.at("dataset_name")},
                                    {"num_processes", seed % 2 == 0 ? "1" : "2"},
                                    {"tensor_parallel_size", seed % 4 == 1 ? "2" : "1"},
                                    {"sequence_parallel_size", seed % 4 == 3 ? "2" : "1"},
                                    {"gradient_checkpointing", "true"},
                                    {"activation_offloading", "true"},
                                    {"mlp_tile_size", "16"},
                                    {"max_steps", "2"}});
  EXPECT_TRUE(matches_cpu(flags, {{"TROUPE_STANDIN_SEED", std::to_string(seed)}}));
}

INSTANTIATE_TEST_SUITE_P(, LongRows, testing::Range(0, 4));

}  // namespace
}  // namespace troupe::test
