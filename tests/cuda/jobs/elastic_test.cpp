// Jobs of which one GPU is faulty.
#include "tests/cuda/jobs/cuda_job.hpp"

namespace troupe::test {
namespace {

class FaultyGpu : public CudaJob {
 protected:
  Flags of(int gpus, const Flags& more) const {
    return more |
           Flags{{"TROUPE_STANDIN_GPUS", std::to_string(gpus)}, {"XDG_CACHE_HOME", scratch_ / "cache"}};
  }

  const Flags wrong_{{"TROUPE_STANDIN_FAULTS", "gate_skipped_on_gpu_1"}};
  const Flags two_ranks_{{"num_processes", "2"}, {"tensor_parallel_size", "1"}, {"max_restarts", "0"}};
};

TEST_F(FaultyGpu, ThatFailsItsSelfCheckGivesWayToASpare) {
  EXPECT_TRUE(matches_cpu(job("llama", two_ranks_), of(3, wrong_)));
  EXPECT_TRUE(
      mentions(ended_.messages, {"GPU 1 (", "is left out", "its gate gave", "Going on with 2 ranks"}));
  ended_ = run(job("llama", two_ranks_), of(2, wrong_));
  EXPECT_EQ(ended_.status, 2) << ended_.messages;
}

TEST_F(FaultyGpu, ThatFailsItsSelfCheckShrinksAnElasticJob) {
  EXPECT_TRUE(matches_cpu(job("llama", {{"min_processes", "2"}, {"max_restarts", "0"}}), of(4, wrong_)));
  EXPECT_TRUE(mentions(ended_.messages, {"GPU 1 (", "is left out", "Going on with 3 ranks"}));
}

}  // namespace
}  // namespace troupe::test
