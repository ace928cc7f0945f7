#include <gtest/gtest.h>

#include <csignal>

#include "tests/harness/program.hpp"
#include "tests/harness/thread_job.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

// A job that would run for hours.
class Supervision : public testing::Test {
 protected:
  void SetUp() override {
    running_.await_message("step 10/");
    for (int rank = 0; rank < 4; ++rank) ranks_.push_back(running_.rank_process(rank));
  }

  Scratch scratch_;
  Flags job_ = fixture_job("llama") | Flags{{"output_dir", scratch_ / "out"},
                                            {"max_steps", "1e7"},
                                            {"num_processes", "4"},
                                            {"tensor_parallel_size", "2"},
                                            {"zero_stage", "3"},
                                            {"log_level", "debug"},
                                            {"max_restarts", "0"}};
  Running running_{command("train", job_)};
  std::vector<pid_t> ranks_;
};

TEST_F(Supervision, AKilledRankIsNamedAndTheOthersEnd) {
  ::kill(ranks_[2], SIGKILL);
  const Ended ended = running_.wait();
  EXPECT_EQ(ended.status, 1);
  EXPECT_TRUE(mentions(ended.messages, {fmt::format(", rank 2 (process {}) was killed by SIGKILL", ranks_[2]),
                                        "in step", "recent calls", "rank 3:\n    call "}));
  for (const pid_t rank : ranks_) EXPECT_NE(::kill(rank, 0), 0);
  EXPECT_FALSE(std::filesystem::exists(scratch_ / "out"));
}

TEST_F(Supervision, NoRankOutlivesAKilledSupervisorEvenIfFrozen) {
  ::kill(ranks_[1], SIGSTOP);
  ::kill(running_.id(), SIGKILL);
  running_.wait();
  for (const pid_t rank : ranks_) EXPECT_TRUE(ends(rank));
  EXPECT_EQ(run_program(command("train", job_ | Flags{{"max_steps", "1"}})).status, 0);
}

TEST_F(Supervision, ASecondSignalEndsAJobThatCannotStop) {
  ::kill(ranks_[1], SIGSTOP);
  ::kill(running_.id(), SIGTERM);
  running_.await_message("a second signal");
  EXPECT_FALSE(running_.ends_within(std::chrono::milliseconds(300)));
  ::kill(running_.id(), SIGTERM);
  EXPECT_EQ(running_.wait().status, 128 + SIGTERM);
  for (const pid_t rank : ranks_) EXPECT_TRUE(ends(rank));
}

TEST_F(Supervision, SignalsThatArriveTogetherAreOneRequest) {
  for (const int signal : {SIGSTOP, SIGINT, SIGTERM, SIGCONT}) ::kill(running_.id(), signal);
  EXPECT_TRUE(mentions(running_.wait().messages, {"Saved checkpoint-"}));
}

TEST_F(Supervision, ASecondJobCannotUseTheSameFolder) {
  const Ended second = run_program(command("train", job_ | Flags{{"overwrite_output_dir", "true"}}));
  EXPECT_EQ(second.status, 2);
  EXPECT_TRUE(mentions(second.messages, {"another job"}));
  EXPECT_TRUE(std::filesystem::exists(scratch_ / "out/.incomplete-export/model.safetensors"));
}

TEST_F(Supervision, OnlyTheLeadersOfTensorGroupsCanReadTheData) {
  for (size_t rank = 0; rank < ranks_.size(); ++rank) {
    bool has_store = false;
    for (const auto& entry : std::filesystem::directory_iterator(fmt::format("/proc/{}/fd", ranks_[rank]))) {
      std::error_code closed_meanwhile;
      has_store |= std::filesystem::read_symlink(entry, closed_meanwhile).string().find("troupe-tokens") !=
                   std::string::npos;
    }
    EXPECT_EQ(has_store, rank % 2 == 0) << rank;
  }
}

TEST(Watchdog, AFrozenRankEndsTheRunWithEveryRanksCalls) {
  const Scratch scratch;
  Running running(command("train", fixture_job("llama") | Flags{{"output_dir", scratch / "out"},
                                                                {"max_steps", "1e7"},
                                                                {"num_processes", "2"},
                                                                {"zero_stage", "3"},
                                                                {"ddp_timeout", "3"},
                                                                {"max_restarts", "0"},
                                                                {"log_level", "debug"}}));
  running.await_message("step 10/");
  const pid_t frozen = running.rank_process(1);
  ::kill(frozen, SIGSTOP);
  const Ended ended = running.wait();
  EXPECT_EQ(ended.status, 1);
  EXPECT_TRUE(mentions(ended.messages, {"in step", "the job stalled", "rank 0 has waited", "data group, all-",
                                        ": running", ": done", "rank 1: silent"}));
  EXPECT_TRUE(ends(frozen));
}

}  // namespace
}  // namespace troupe::test
