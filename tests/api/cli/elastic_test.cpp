// Jobs that outlive ranks and machines, by their snapshots and by new layouts.
#include <csignal>
#include <thread>

#include "tests/api/cli/saving_fixture.hpp"

namespace troupe::test {
namespace {

class Elastic : public SavingJobs {
 protected:
  // The clock decides how many steps it takes, so rounding must not grow with them. With weight decay or a
  // larger rate this training is chaotic. As it is, two layouts stay within 4e-7 for 40,000 steps.
  Flags endless(const Flags& more) const {
    return job("out", Flags{{"optim", "sgd"},
                            {"learning_rate", "3e-4"},
                            {"weight_decay", "0"},
                            {"lr_scheduler_type", "constant"},
                            {"zero_stage", "3"},
                            {"max_steps", "1e7"},
                            {"save_strategy", "no"},
                            {"logging_steps", "1"},
                            {"snapshot_seconds", "0.01"},
                            {"log_level", "debug"}} |
                          more);
  }

  Words machine(int index, const Flags& more) const {
    return command("train", endless(Flags{{"num_machines", "2"},
                                          {"machine_rank", std::to_string(index)},
                                          {"main_process_ip", "127.0.0.1"}} |
                                    more));
  }

  // Waits for `text` to follow the last of `after`.
  static void await_after(Running& running, std::string_view after, std::string_view text) {
    for (std::string said = running.await_message(after);
         said.find(text, said.rfind(after)) == std::string::npos; said = running.await_message(after))
      ASSERT_FALSE(running.ends_within(std::chrono::milliseconds(10))) << said;
  }

  // The log of the newest checkpoint is that of one rank's unbroken run, with no step lost or doubled.
  testing::AssertionResult has_curve_of(const Flags& unbroken, double tolerance) const {
    int64_t step = 0;
    for (const std::string& name : checkpoints("out"))
      step = std::max<int64_t>(step, std::stoll(name.substr(11)));
    Flags last{{"max_steps", std::to_string(step + 1)}};
    for (const Flags& flags : {endless(unbroken | last | latest_),
                               endless(unbroken | last | Flags{{"output_dir", scratch_ / "unbroken"}})}) {
      if (const Ended ended = run_program(command("train", flags)); ended.status != 0)
        return testing::AssertionFailure() << ended.messages;
    }
    if (tolerance == 0) return are_identical("out", "unbroken");
    const std::vector<Json> got = logged(scratch_ / "out", "loss");
    const std::vector<Json> wanted = logged(scratch_ / "unbroken", "loss");
    if (got.size() != wanted.size()) return testing::AssertionFailure() << got.size() << " steps are logged";
    for (size_t index = 0; index < got.size(); ++index) {
      if (std::abs(got[index]["loss"].get<double>() - wanted[index]["loss"].get<double>()) > tolerance)
        return testing::AssertionFailure() << got[index] << " is not " << wanted[index];
    }
    return testing::AssertionSuccess();
  }

  static constexpr double rounding = 1e-5;
};

TEST_F(Elastic, ARestartGoesBackOnlyToTheSnapshotAndKeepsTheBits) {
  const Flags layout{{"num_processes", "2"}, {"optim", "adamw_torch"}, {"weight_decay", "0.1"}};
  Running running(command("train", endless(layout | Flags{{"max_restarts", "1"}})));
  running.await_message("Took a snapshot");
  ::kill(running.rank_process(1), SIGKILL);
  await_after(running, "Resuming from the snapshot of step", "Took a snapshot");
  ::kill(running.rank_process(0), SIGKILL);
  EXPECT_TRUE(ends_with(1, running.wait(), {"after max_restarts, 1", "The run is saved up to step"}));
  EXPECT_TRUE(has_curve_of(layout, 0));
}

TEST_F(Elastic, ARestartPassesOverADamagedSnapshot) {
  namespace fs = std::filesystem;
  Running running(command("train", endless({})));
  running.await_message("Took a snapshot");
  const pid_t rank = running.rank_process(0);
  ::kill(rank, SIGSTOP);
  for (const fs::directory_entry& held : fs::directory_iterator(fmt::format("/proc/{}/fd", running.id()))) {
    if (std::error_code closed; fs::read_symlink(held, closed).string().starts_with("/memfd:a snapshot")) {
      const File part(held, File::Mode::update);
      const float wrong = 7;
      part.write(part.size() - int64_t{sizeof wrong}, &wrong, sizeof wrong);
    }
  }
  ::kill(rank, SIGKILL);
  await_after(running, "passing over the snapshot of step", "tokens/s");
  ::kill(running.id(), SIGTERM);
  EXPECT_TRUE(ends_with(128 + SIGTERM, running.wait(), {"rank 0's snapshot is damaged"}));
  EXPECT_TRUE(has_curve_of({}, 0));
}

TEST_F(Elastic, ARestartThatCannotBeginStillSavesTheSnapshot) {
  const Flags adapter{{"model_name_or_path", scratch_ / "model"}, {"use_peft", "true"}};
  std::filesystem::copy(fixture("models/qwen3"), scratch_ / "model");
  Running running(command("train", endless(adapter)));
  running.await_message("Took a snapshot");
  damage("model/model.safetensors");
  ::kill(running.rank_process(0), SIGKILL);
  EXPECT_TRUE(ends_with(1, running.wait(), {"have changed since the job began", "saved up to step"}));
  damage("model/model.safetensors");  // Again, which mends it.
  EXPECT_TRUE(has_curve_of(adapter, 0));
}

TEST_F(Elastic, APlaceThatFailsTwiceIsLeftOut) {
  Running running(command("train", endless({{"num_processes", "4"},
                                            {"tensor_parallel_size", "2"},
                                            {"min_processes", "3"},
                                            {"max_restarts", "1"}})));
  running.await_message("Took a snapshot");
  ::kill(running.rank_process(2), SIGKILL);
  await_after(running, "Restart 1 of 1", "tokens/s");
  ::kill(running.rank_process(2), SIGKILL);
  await_after(running, "Going on with 3 ranks", "tokens/s");
  ::kill(running.id(), SIGTERM);
  EXPECT_TRUE(
      ends_with(128 + SIGTERM, running.wait(), {"CPU slot 2 on ", "is left out: it has failed twice"}));
  EXPECT_TRUE(has_curve_of({{"global_batch_size", "4"}}, rounding));
}

TEST_F(Elastic, AMachineMayDieComeBackAndLeave) {
  const Flags layout{{"num_processes", "2"}, {"min_processes", "1"}, {"max_restarts", "0"}};
  Running first(machine(0, layout));
  {
    const Running second(machine(1, layout));
    first.await_message("Took a snapshot");
    ::kill(second.id(), SIGKILL);
    await_after(first, "machine 1 (", "Resuming from checkpoint-");
  }
  EXPECT_TRUE(ends_with(2, run_program(machine(1, layout | Flags{{"seed", "7"}})), {"seed is '42'"}));
  Running second(machine(1, layout));
  await_after(first, "Going on with 2 ranks", "tokens/s");
  ::kill(second.id(), SIGTERM);
  EXPECT_EQ(second.wait().status, 128 + SIGTERM);
  await_after(first, "got a signal", "Resuming from checkpoint-");
  ::kill(first.id(), SIGTERM);
  EXPECT_EQ(first.wait().status, 128 + SIGTERM);
  EXPECT_FALSE(std::filesystem::exists(scratch_ / "out/.rendezvous"));
  EXPECT_TRUE(has_curve_of({{"global_batch_size", "4"}}, rounding));
}

TEST_F(Elastic, AMachineThatCannotEndItsRanksIsGivenUp) {
  const Flags layout{{"num_processes", "2"}, {"min_processes", "1"}, {"io_timeout", "2"}};
  Running first(machine(0, layout));
  const Running second(machine(1, layout));
  first.await_message("tokens/s");
  ::kill(second.id(), SIGSTOP);
  ::kill(first.rank_process(0), SIGKILL);
  await_after(first, "machine 1 is stuck ending its ranks", "tokens/s");
}

TEST_F(Elastic, AJobStartsWithoutAMachineThatIsLate) {
  const Flags layout{{"num_processes", "2"}, {"min_processes", "1"}, {"ddp_timeout", "2"}};
  Running first(machine(0, layout));
  await_after(first, "starting without machine 1", "tokens/s");
  const Running second(machine(1, layout));
  first.await_message("Going on with 2 ranks");
}

TEST_F(Elastic, WithTooFewRanksLeftTheJobSavesAndSaysWhatItNeeds) {
  const Flags layout{{"num_processes", "4"}, {"min_processes", "3"}};
  for (const int signal : {SIGKILL, SIGTERM}) {
    Running first(machine(0, layout));
    const Running second(machine(1, layout));
    first.await_message("Took a snapshot");
    ::kill(second.id(), signal);
    EXPECT_TRUE(ends_with(1, first.wait(), {"room for 2 ranks, but the job needs 3", "saved up to step"}));
  }
  EXPECT_TRUE(has_curve_of({{"global_batch_size", "8"}}, rounding));
}

TEST_F(Elastic, ARankThatIsStuckInASaveIsNamed) {
  Running running(command("train", endless({{"io_timeout", "2"}, {"max_restarts", "1"}})),
                  snapshots_held_while(scratch_ / "flag", scratch_ / "sign"));
  running.await_message("Took a snapshot");
  scratch_.write("flag", "");
  running.await_message("rank 0 is stuck saving");
  std::filesystem::remove(scratch_ / "flag");
  await_after(running, "Resuming from the snapshot", "tokens/s");
}

// The steps are long, so that nearly always a save is waiting for one.
TEST_F(Elastic, ASlowStepBeforeASaveIsNotAStuckSave) {
  std::string rows;
  for (int copy = 0; copy < 50; ++copy) rows += read_file(fixture("models/rows.jsonl"));
  scratch_.write("rows.jsonl", rows);
  Running running(command("train", endless({{"dataset_name", scratch_ / "rows.jsonl"},
                                            {"per_device_train_batch_size", "175"},
                                            {"num_processes", "2"},
                                            {"zero_stage", "0"},
                                            {"save_strategy", "steps"},
                                            {"save_steps", "2"},
                                            {"save_total_limit", "2"},
                                            {"io_timeout", "2"},
                                            {"max_restarts", "0"}})));
  running.await_message("Saved checkpoint-2");
  ::kill(running.rank_process(1), SIGSTOP);
  EXPECT_FALSE(running.ends_within(std::chrono::milliseconds(3500)));
  ::kill(running.rank_process(1), SIGCONT);
  ::kill(running.id(), SIGTERM);
  const Ended ended = running.wait();
  EXPECT_EQ(ended.status, 128 + SIGTERM);
  EXPECT_EQ(ended.messages.find("stuck"), std::string::npos) << ended.messages;
}

}  // namespace
}  // namespace troupe::test
