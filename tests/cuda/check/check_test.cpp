// Rehearses the GPU check on the stand-in, since a real GPU is seldom at hand to show that it has broken.
#include <gtest/gtest.h>

#include "core/file.hpp"
#include "tests/harness/program.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

class GpuCheck : public testing::Test {
 protected:
  // The troupe program is the value of the last option.
  Ended check(const Flags& options, const Flags& variables = {}) const {
    Words words = command(
        GPU_CHECK,
        Flags{{"output", scratch_ / "out"}, {"module", TROUPE_STANDIN}, {"kernel_tests", kernel_tests_}} |
            options);
    words.insert(words.end(), {"--tiny", "--troupe"});
    Ended ended =
        Running({}, Flags{{"TROUPE_STANDIN_CUDNN", "1"}} | variables, Running::Errors::file, words).wait();
    EXPECT_EQ(read_file(scratch_ / "out/report.txt"), ended.output);
    return ended;
  }

  void fake_kernel_tests(const std::string& cases) const {
    write_file(kernel_tests_, "#!/bin/sh\ncase $1 in\n" + cases + "\nesac\n");
    std::filesystem::permissions(kernel_tests_, std::filesystem::perms::owner_all);
  }

  Scratch scratch_;
  const std::filesystem::path kernel_tests_ = scratch_ / "kernel_tests";
};

TEST_F(GpuCheck, SaysWhenThereIsNoDevice) {
  const Ended ended = check({}, {{"TROUPE_STANDIN_GPUS", "0"}});
  EXPECT_EQ(ended.status, 2);
  EXPECT_TRUE(mentions(ended.output, {"no device", "driver"}));
}

TEST_F(GpuCheck, GoesOnPastACrash) {
  fake_kernel_tests(R"(*list*) printf 'Testing on a GPU.\nCrash.\n  A\nSound/0.  # TypeParam = int\n  A\n' ;;
                       *Crash*) echo last words; kill -KILL $$ ;;)");
  const Ended ended = check({{"only", "kernels"}});
  EXPECT_EQ(ended.status, 1);
  EXPECT_TRUE(
      mentions(ended.output, {"FAILED  Crash", "last words", "ok      Sound/0", "2 passed, 1 failed"}));
}

TEST_F(GpuCheck, FindsParityOnOneGpu) {
  const Ended ended = check({{"only", "parity"}});
  EXPECT_TRUE(mentions(ended.output, {"Stand-in GPU", "20 passed, 0 failed"}));
  EXPECT_EQ(ended.status, 0);
}

TEST_F(GpuCheck, FailsAnItemThatFallsBack) {
  const Flags one_item{{"only", "sweep"}, {"item", "the defaults"}};
  EXPECT_TRUE(mentions(check(one_item, {{"TROUPE_STANDIN_CUDNN", "0"}}).output,
                       {"fell back", "does not use cuDNN", "0 passed, 1 failed"}));
  EXPECT_TRUE(mentions(check(one_item, {{"TROUPE_STANDIN_FAULTS", "cublas_first_wrong"}}).output,
                       {"fell back", "self-check", "0 passed, 1 failed"}));
}

TEST_F(GpuCheck, RunsAFaultAgainToLocateIt) {
  fake_kernel_tests(R"(*list*) printf 'Faulty.\n  A\n' ;;
                       *) echo "${CUDA_LAUNCH_BLOCKING:+rope} failed: cudaErrorIllegalAddress"; exit 1 ;;)");
  EXPECT_TRUE(
      mentions(check({{"only", "kernels"}}).output, {"Again, with blocking launches", "rope failed"}));
}

TEST_F(GpuCheck, UsesTheSanitizerWhereThereIsOne) {
  EXPECT_TRUE(mentions(check({{"only", "sanitizer"}}).output, {"not installed", "0 failed, 4 skipped"}));
  fake_kernel_tests(R"(--tool) echo "========= ERROR SUMMARY of $2"; test "$2" != racecheck ;;)");
  EXPECT_TRUE(mentions(check({{"only", "sanitizer"}, {"sanitizer", kernel_tests_}}).output,
                       {"FAILED  racecheck", "SUMMARY of memcheck", "3 passed, 1 failed"}));
}

TEST_F(GpuCheck, ProfilesByKernelAndShape) {
  EXPECT_TRUE(mentions(check({{"only", "profile"}}).output,
                       {"the GPU is idle for", "TFLOP/s", "attention backward",
                        "matmul 8 x 96 x 64 NT bfloat16", "3 passed, 0 failed"}));
}

TEST_F(GpuCheck, TracesGroups) {
  EXPECT_TRUE(mentions(check({{"only", "groups"}}).output, {"tensor group: busy", "data group: busy",
                                                            "expert group: busy", "8 passed, 0 failed"}));
}

TEST_F(GpuCheck, RehearsesTheLaterFamilies) {
  EXPECT_TRUE(mentions(check({{"only", "families,family-speed"}}).output,
                       {"tiny Qwen3-MoE", "16 passed, 0 failed, 1 skipped"}));
}

TEST_F(GpuCheck, RehearsesTheOtherObjectives) {
  EXPECT_TRUE(
      mentions(check({{"only", "objectives"}}).output, {"dpo, fp32", "grpo, fp32", "6 passed, 0 failed"}));
}

TEST_F(GpuCheck, RehearsesTheStepService) {
  EXPECT_TRUE(mentions(check({{"only", "steps"}}).output, {"the same bits", "2 passed, 0 failed"}));
}

TEST_F(GpuCheck, ClaimsNoSpeedFromARehearsal) {
  const Ended ended = check({{"only", "speed,workloads,sweep,compile"}});
  EXPECT_TRUE(
      mentions(ended.output, {"no python3", "head_chunk_size 8192", "18 passed, 0 failed, 2 skipped"}));
  EXPECT_FALSE(mentions(ended.output, {"tokens/s"}));
}

}  // namespace
}  // namespace troupe::test
