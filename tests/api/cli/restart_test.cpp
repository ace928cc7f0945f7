#include <fcntl.h>

#include <csignal>
#include <thread>

#include "tests/api/cli/saving_fixture.hpp"

namespace troupe::test {
namespace {

class Restart : public SavingJobs {
 protected:
  Running start(const Flags& more = {}) const {
    return Running(command("train", job("out", long_run_ | more)));
  }

  testing::AssertionResult ends_as_if_unbroken() const {
    const testing::AssertionResult unbroken =
        succeeds("unbroken", long_run_ | Flags{{"save_strategy", "no"}});
    return unbroken ? are_identical("out", "unbroken") : unbroken;
  }

  const Flags long_run_{{"num_processes", "2"}, {"zero_stage", "3"},       {"max_steps", "600"},
                        {"save_steps", "20"},   {"save_total_limit", "2"}, {"log_level", "debug"},
                        {"eval_split", "0.2"},  {"eval_steps", "20"},      {"snapshot_seconds", "0"}};
};

TEST_F(Restart, AFrozenRankIsNamedAndReplaced) {
  Running running = start({{"heartbeat_timeout", "4"}});
  running.await_message("Saved checkpoint-20");
  const pid_t frozen = running.rank_process(1);
  ::kill(frozen, SIGSTOP);
  EXPECT_TRUE(ends_with(
      0, running.wait(),
      {"rank 1 froze", "rank 0:\n    call", ": running", "Restart 1 of 3", "Resuming from checkpoint-"}));
  EXPECT_TRUE(ends(frozen));
  EXPECT_TRUE(ends_as_if_unbroken());
}

TEST_F(Restart, ASlowCheckOfTheCheckpointIsNotTakenForSilence) {
  Running running = start({{"heartbeat_timeout", "4"}, {"max_steps", "1e7"}, {"save_steps", "1e6"}});
  running.await_message("step 10/");
  ::kill(running.id(), SIGTERM);
  running.wait();
  const std::string saved = *checkpoints("out").begin();

  Running resumed =
      start(latest_ | Flags{{"heartbeat_timeout", "4"}, {"max_steps", "1e7"}, {"save_steps", "1e6"}});
  resumed.await_message("tokens/s");
  // Whoever opens the file waits while another process holds a lease on it.
  std::optional<File> held(std::in_place, scratch_ / "out" / saved / "manifest.json", File::Mode::update);
  std::signal(SIGIO, SIG_IGN);
  if (::fcntl(held->descriptor(), F_SETLEASE, F_WRLCK) != 0) GTEST_SKIP() << "this file system has no leases";
  const pid_t killed = resumed.rank_process(0);
  ::kill(killed, SIGKILL);
  resumed.await_message("Restart 1 of 3");
  EXPECT_FALSE(resumed.ends_within(std::chrono::seconds(6)));
  held.reset();
  while (resumed.rank_process(0) == killed) std::this_thread::yield();
  EXPECT_FALSE(resumed.ends_within(std::chrono::seconds(2)));
  EXPECT_FALSE(mentions(resumed.await_message(""), {"froze"}));
}

TEST_F(Restart, LatestNeverTakesUpARunThatWasSetAside) {
  ASSERT_TRUE(succeeds("out"));
  ASSERT_TRUE(succeeds("first"));
  const Names earlier = checkpoints("out");
  Running running =
      start({{"overwrite_output_dir", "true"}, {"max_steps", "1e7"}, {"save_steps", "1e6"}, {"seed", "5"}});
  running.await_message("step 10/");
  ::kill(running.id(), SIGKILL);
  running.wait();

  EXPECT_EQ(checkpoints("out/earlier-runs/1"), earlier);
  EXPECT_TRUE(succeeds("out", latest_ | Flags{{"overwrite_output_dir", "true"}, {"max_steps", "3"}},
                       {"no checkpoint yet"}));
  EXPECT_EQ(checkpoints("out"), (Names{"checkpoint-3", "earlier-runs"}));
  ASSERT_TRUE(succeeds("again", from("out/earlier-runs/1/checkpoint-10"), {"nothing is left to train"}));
  EXPECT_TRUE(are_identical("again", "first"));
}

TEST_F(Restart, AStopKeepsTheModelThatWasSavedAtTheSameStep) {
  Running running = start({{"save_only_model", "true"}, {"save_steps", "1"}, {"save_total_limit", "1"}});
  running.await_message("Saved checkpoint-2");
  ::kill(running.id(), SIGTERM);
  running.wait();
  const Flags model{{"model_name_or_path", scratch_ / "out" / *checkpoints("out").begin()}};
  EXPECT_TRUE(succeeds("tuned", model));
  ASSERT_TRUE(succeeds("out", long_run_ | latest_, {"Resuming from"}));
  EXPECT_TRUE(ends_as_if_unbroken());
}

TEST_F(Restart, WithoutACheckpointTheRunStartsOverAndOnlySoOften) {
  Running running = start({{"max_restarts", "1"}, {"save_strategy", "no"}, {"max_steps", "1e7"}});
  running.await_message("step 10/");
  const pid_t first = running.rank_process(0);
  ::kill(first, SIGKILL);
  running.await_message("Restart 1 of 1");
  while (running.rank_process(0) == first) std::this_thread::yield();
  ::kill(running.rank_process(0), SIGKILL);
  EXPECT_TRUE(ends_with(1, running.wait(), {"after max_restarts, 1"}));
}

TEST_F(Restart, AFailedWriteIsNamedAndLeavesEarlierCheckpointsWhole) {
  Running running = start({{"max_restarts", "0"}, {"save_total_limit", "1"}});
  running.await_message("Saved checkpoint-20");
  fail_writes(running.rank_process(1));
  EXPECT_TRUE(ends_with(
      1, running.wait(),
      {"rank 1 failed", "rank-00001.safetensors", "File too large", "--resume_from_checkpoint latest"}));
  EXPECT_EQ(names_in(scratch_ / "out"), (Names{".cache", *checkpoints("out").begin()}));
  ASSERT_TRUE(succeeds("out", long_run_ | latest_, {"Resuming from"}));
  EXPECT_TRUE(ends_as_if_unbroken());
}

TEST_F(Restart, ASignalToEveryProcessSavesWhateverTheStrategy) {
  Flags more{{"save_strategy", "no"}};
  for (const char* moment : {"step 20/", "step 100/"}) {
    Running running = start(more);
    running.await_message(moment);
    for (const pid_t process : {running.rank_process(0), running.rank_process(1), running.id()})
      ::kill(process, SIGTERM);
    EXPECT_TRUE(
        ends_with(128 + SIGTERM, running.wait(), {"Saved checkpoint-", "--resume_from_checkpoint latest"}));
    more = Flags{{"save_only_model", "true"}} | latest_;
  }
  ASSERT_TRUE(succeeds("out", long_run_ | latest_));
  EXPECT_TRUE(ends_as_if_unbroken());
}

}  // namespace
}  // namespace troupe::test
