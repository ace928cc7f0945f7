// Jobs on a machine whose libraries or kernels are wrong. Each must end on the right result by another path,
// or be refused before its first step.
#include "tests/cuda/jobs/cuda_job.hpp"

namespace troupe::test {
namespace {

class SelfCheck : public CudaJob {
 protected:
  Flags with(const std::string& faults) const {
    return {{"TROUPE_STANDIN_CUDNN", "1"},
            {"TROUPE_STANDIN_FAULTS", faults},
            {"XDG_CACHE_HOME", scratch_ / "cache"}};
  }

  // Leaving a kernel out is no restart.
  Flags strict_job(const Flags& more = {}, const Json& config = Json::object()) const {
    return wide_job(Flags{{"max_restarts", "0"}} | more, config);
  }

  testing::AssertionResult has_said(std::initializer_list<std::string_view> words) const {
    return mentions(ended_.messages, words);
  }
};

TEST_F(SelfCheck, LeavesACudnnThatGivesWrongGradients) {
  EXPECT_TRUE(matches_cpu_in_bf16(strict_job(), with("cudnn_wrong")));
  EXPECT_TRUE(has_said(
      {"warning: cuDNN's attention failed its self-check", "gradient has", "longer", "own kernels"}));
  EXPECT_EQ(result().at("slow_calls"), 0);
}

TEST_F(SelfCheck, FindsAWindowThatIsOffByOne) {
  EXPECT_TRUE(matches_cpu_in_bf16(strict_job({}, {{"model_type", "mistral"}, {"sliding_window", 64}}),
                                  with("cudnn_window_too_wide")));
  EXPECT_TRUE(has_said({"cuDNN's attention failed its self-check"}));
}

TEST_F(SelfCheck, GivesDenseCopiesToACudnnThatIgnoresStrides) {
  EXPECT_TRUE(matches_cpu_in_bf16(strict_job(), with("cudnn_ignores_strides")));
  EXPECT_TRUE(has_said({"dense copies", "attention backward uses cuDNN"}));
}

TEST_F(SelfCheck, RefusesAJobThatInsistsOnAWrongCudnn) {
  ended_ = run(strict_job({{"gpu_attention", "cudnn"}}), with("cudnn_wrong"));
  EXPECT_EQ(ended_.status, 2);
  EXPECT_TRUE(has_said({"gpu_attention is cudnn", "failed its self-check"}));
}

TEST_F(SelfCheck, StartsAgainWithoutACudnnThatFaultsAndRemembersThat) {
  EXPECT_TRUE(matches_cpu_in_bf16(strict_job(), with("cudnn_faults")));
  EXPECT_TRUE(has_said({"illegal address", "Starting again without that kernel", "own kernels"}));
  EXPECT_TRUE(matches_cpu_in_bf16(strict_job(), with("cudnn_faults")));
  EXPECT_TRUE(has_said({"illegal address", "in an earlier job", "gpu_self_check always"}));
  EXPECT_FALSE(has_said({"Starting again"}));
}

TEST_F(SelfCheck, StartsAgainWithoutACudnnThatCrashesOrHangs) {
  EXPECT_TRUE(matches_cpu_in_bf16(strict_job(), with("cudnn_crashes")));
  EXPECT_TRUE(has_said({"the self-check of cuDNN's attention ended the attempt", "own kernels"}));
  EXPECT_TRUE(matches_cpu_in_bf16(strict_job({{"kernel_timeout", "3"}}), with("cudnn_hangs")));
  EXPECT_TRUE(has_said({"a kernel hung on rank 0: cuDNN's attention", "own kernels"}));
}

TEST_F(SelfCheck, TakesCublasNextAlgorithmIfItsBestIsWrong) {
  EXPECT_TRUE(matches_cpu(strict_job({{"bf16", "false"}}), with("cublas_first_wrong")));
  EXPECT_TRUE(has_said({"warning: a cuBLASLt algorithm", "next best"}));
  EXPECT_FALSE(has_said({"20 times"}) || has_said({"3 times"}));
}

TEST_F(SelfCheck, StartsAgainWithoutAnAlgorithmThatFaults) {
  EXPECT_TRUE(matches_cpu_in_bf16(strict_job({}, {{"model_type", "qwen2"}}), with("cublas_first_faults")));
  EXPECT_TRUE(has_said({"the self-check of cuBLASLt ended the attempt", "next best"}));
  EXPECT_EQ(result().at("slow_calls"), 0);
}

TEST_F(SelfCheck, MultipliesByItsOwnKernelIfAllOfCublasIsWrong) {
  EXPECT_TRUE(matches_cpu_in_bf16(strict_job(), with("cublas_wrong")));
  EXPECT_TRUE(has_said({"without tensor cores", "20 times as long", "cuBLASLt failed its self-check"}));
  EXPECT_GT(result().at("slow_calls"), 0);
}

TEST_F(SelfCheck, TakesTheGeneralAttentionIfItsOwnTensorCoreKernelsAreWrong) {
  EXPECT_TRUE(matches_cpu_in_bf16(strict_job({{"gpu_attention", "own"}}), with("tensor_cores_wrong")));
  EXPECT_TRUE(has_said({"own attention on tensor cores failed its self-check", "twice as long"}));
  EXPECT_EQ(result().at("slow_calls"), 2);
}

TEST_F(SelfCheck, RefusesAGpuWhosePlainKernelsAreWrong) {
  ended_ = run(strict_job(), with("gate_skipped"));
  EXPECT_EQ(ended_.status, 2);
  EXPECT_TRUE(has_said({"GPU 0 failed its self-check", "its gate gave", "--use_cpu"}));

  ended_ = run_program({"doctor"}, standin(with("gate_skipped") | Flags{{"TROUPE_STANDIN_GPUS", "1"}}));
  EXPECT_EQ(ended_.status, 1);
  EXPECT_TRUE(mentions(ended_.output, {"failed its self-check", "its gate gave"}));
}

TEST_F(SelfCheck, NamesTheRankOnWhichAPlainKernelHangs) {
  ended_ = run(wide_job({{"num_processes", "2"}, {"kernel_timeout", "3"}, {"max_restarts", "0"}}),
               with("") | Flags{{"TROUPE_STANDIN_HANG", "1:1:gate"}});
  EXPECT_EQ(ended_.status, 1);
  EXPECT_TRUE(has_said({"a kernel hung on rank 1"}));
  EXPECT_FALSE(has_said({"GPU 0 failed"}));
}

TEST_F(SelfCheck, ComparesOnlyOnceForEachGpuUnlessItIsAsked) {
  const auto launches = [&](const Flags& flags, const Flags& variables = {}) {
    return counts_of(strict_job(flags), with("") | variables).at("kernel_launches");
  };
  const int64_t first = launches({});
  const int64_t second = launches({});
  EXPECT_LT(second, first);
  EXPECT_EQ(launches({{"gpu_self_check", "never"}}), second);
  EXPECT_EQ(launches({{"gpu_self_check", "always"}}), first);
  // Another cuDNN is another identity, and a damaged file remembers nothing.
  const Flags own{{"gpu_attention", "own"}};
  EXPECT_GT(launches(own, {{"TROUPE_STANDIN_CUDNN", "0"}}), launches(own));
  for (const fs::directory_entry& file : fs::directory_iterator(scratch_ / "cache/troupe/self-check"))
    write_file(file, "[\"cut short\n[1, 2]\n");
  EXPECT_EQ(launches({}), first);
  EXPECT_EQ(launches({}, {{"XDG_CACHE_HOME", scratch_.write("no folder", "")}}), first);
}

}  // namespace
}  // namespace troupe::test
