// Jobs of several launched processes, all on this host.
#include <fcntl.h>
#include <gtest/gtest.h>

#include <csignal>
#include <fstream>
#include <set>
#include <sstream>

#include "tests/harness/program.hpp"
#include "tests/harness/thread_job.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;

// The local addresses of a process's TCP sockets, as the kernel writes them.
std::set<std::string> local_addresses(pid_t process) {
  std::set<std::string> sockets;
  for (const auto& entry : fs::directory_iterator(fmt::format("/proc/{}/fd", process))) {
    std::error_code closed_meanwhile;
    sockets.insert(fs::read_symlink(entry, closed_meanwhile));
  }
  std::set<std::string> addresses;
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream lines(table);
    for (std::string line; std::getline(lines, line);) {
      std::istringstream stream(line);
      const Words fields{std::istream_iterator<std::string>(stream), {}};
      if (sockets.contains("socket:[" + fields.at(9) + "]"))
        addresses.insert(fields[1].substr(0, fields[1].find(':')));
    }
  }
  return addresses;
}

class Machines : public testing::Test {
 protected:
  Flags job(const Flags& more = {}) const {
    return fixture_job("qwen2") | Flags{{"output_dir", out_},   {"max_steps", "3"},
                                        {"num_processes", "4"}, {"sequence_parallel_size", "2"},
                                        {"zero_stage", "3"},    {"per_device_train_batch_size", "2"},
                                        {"log_level", "debug"}} |
           more;
  }

  Running start(int machine, const Flags& more = {}, const Flags& variables = {}) const {
    return Running(command("train", job(Flags{{"num_machines", "2"},
                                              {"machine_rank", std::to_string(machine)},
                                              {"main_process_ip", "127.0.0.1"}} |
                                        more)),
                   variables);
  }

  testing::AssertionResult both_refuse(const Flags& second_machine,
                                       std::initializer_list<std::string_view> parts) const {
    Running first = start(0);
    const Ended second = start(1, second_machine).wait();
    for (const Ended& ended : {first.wait(), second}) {
      if (ended.status != 2 || !mentions(ended.messages, parts))
        return testing::AssertionFailure() << ended.status << ": " << ended.messages;
    }
    return fs::exists(out_) ? testing::AssertionFailure() << "the output folder was left"
                            : testing::AssertionSuccess();
  }

  Scratch scratch_;
  const fs::path out_ = scratch_ / "out";
};

TEST_F(Machines, GiveTheBitsOfOneWhicheverStartsFirst) {
  Running second =
      start(1, {{"dataset_name", scratch_.write("copy.jsonl", read_file(fixture("models/rows.jsonl")))}});
  second.await_message("waiting for machine 0");
  const Ended first = start(0).wait();
  ASSERT_EQ(first.status, 0) << first.messages;
  EXPECT_EQ(second.wait().status, 0);
  EXPECT_TRUE(read_tensors(out_) == train(job()).weights);
  EXPECT_FALSE(fs::exists(out_ / ".rendezvous"));
}

TEST_F(Machines, ALauncherMakesEachProcessARank) {
  Flags flags = job();
  flags.erase("num_processes");
  std::vector<std::unique_ptr<Running>> processes(4);
  for (size_t rank = 0; rank < processes.size(); ++rank) {
    processes[rank] =
        std::make_unique<Running>(command("train", flags), Flags{{"SLURM_PROCID", std::to_string(rank)},
                                                                 {"SLURM_STEP_NUM_TASKS", "4"},
                                                                 {"SLURM_STEP_NUM_NODES", "1"},
                                                                 {"TROUPE_TOKEN", "secret"}});
  }
  for (const auto& process : processes) EXPECT_EQ(process->wait().status, 0);
  EXPECT_TRUE(read_tensors(out_) == train(job()).weights);
}

TEST_F(Machines, OtherSettingsAreRefusedOnBoth) {
  EXPECT_TRUE(both_refuse({{"seed", "7"}}, {"seed is '42' on machine 0 and '7' on machine 1"}));
  EXPECT_TRUE(both_refuse({{"num_processes", "3"}}, {"does not divide num_processes 3"}));
}

TEST_F(Machines, AFolderThatHoldsAModelIsRefusedOnBoth) {
  fs::copy(fixture("models/llama"), out_, fs::copy_options::recursive);
  Running second = start(1);
  second.await_message("waiting for machine 0");
  EXPECT_EQ(start(0).wait().status, 2);
  EXPECT_TRUE(mentions(second.wait().messages, {"on machine 0", "already holds a model"}));
  EXPECT_EQ(names_in(out_), names_in(fixture("models/llama")));
}

TEST_F(Machines, OtherDataOrWeightsAreRefusedOnBoth) {
  const std::string rows = read_file(fixture("models/rows.jsonl"));
  const size_t second_row = rows.find('\n') + 1;
  EXPECT_TRUE(both_refuse({{"dataset_name", scratch_.write("rotated.jsonl", rows.substr(second_row) +
                                                                                rows.substr(0, second_row))}},
                          {"dataset_name", "fingerprint"}));
  EXPECT_TRUE(both_refuse({{"dataset_name", scratch_ / "absent.jsonl"}}, {"absent.jsonl"}));
  ASSERT_EQ(run_program(command("train", job({{"output_dir", scratch_ / "tuned"}}))).status, 0);
  fs::copy_file(fixture("models/qwen2/config.json"), scratch_ / "tuned/config.json",
                fs::copy_options::overwrite_existing);
  EXPECT_TRUE(both_refuse({{"model_name_or_path", scratch_ / "tuned"}}, {"fingerprint of the weights"}));
}

TEST_F(Machines, AWrongTokenIsTurnedAwayWithoutHarm) {
  Running first = start(0, {}, {{"TROUPE_TOKEN", "secret"}});
  const Ended stranger = start(1, {}, {{"TROUPE_TOKEN", "guess"}}).wait();
  EXPECT_EQ(stranger.status, 2);
  EXPECT_TRUE(mentions(stranger.messages, {"TROUPE_TOKEN"}));
  EXPECT_FALSE(mentions(read_file(out_ / ".rendezvous"), {"secret"}));
  EXPECT_EQ(fs::status(out_ / ".rendezvous").permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(start(1, {}, {{"TROUPE_TOKEN", "secret"}}).wait().status, 0);
  EXPECT_EQ(first.wait().status, 0);
}

TEST_F(Machines, AFolderThatIsNotSharedIsNamed) {
  Running first = start(0, {{"ddp_timeout", "1"}});
  EXPECT_TRUE(mentions(start(1, {{"ddp_timeout", "1"}, {"output_dir", scratch_ / "other"}}).wait().messages,
                       {"share the folder"}));
  EXPECT_TRUE(mentions(first.wait().messages, {"machine 1 did not join"}));
}

TEST_F(Machines, OnOneHostNothingListensBeyondLoopbackAndADeathEndsAll) {
  Running first = start(0, {{"max_steps", "1e7"}, {"max_restarts", "0"}});
  Running second = start(1, {{"max_steps", "1e7"}, {"max_restarts", "0"}});
  first.await_message("step 10/");
  const pid_t far_rank = second.rank_process(3);
  for (const pid_t process : {first.id(), second.id(), first.rank_process(0), far_rank})
    EXPECT_EQ(local_addresses(process), std::set<std::string>{"0100007F"});

  ::kill(far_rank, SIGKILL);
  for (const Ended& ended : {first.wait(), second.wait()}) {
    EXPECT_EQ(ended.status, 1);
    EXPECT_TRUE(mentions(ended.messages, {fmt::format("rank 3 (process {}) was killed", far_rank)}));
  }
}

TEST_F(Machines, AFarRankIsReplacedAndASignalToEitherMachineSaves) {
  const Flags run{
      {"max_steps", "500"}, {"save_strategy", "steps"}, {"save_steps", "10"}, {"save_total_limit", "1"}};
  {
    Running first = start(0, run);
    Running second = start(1, run);
    first.await_message("Saved checkpoint-10");
    ::kill(second.rank_process(2), SIGKILL);
    first.await_message("Saved checkpoint-60");
    ::kill(second.id(), SIGTERM);
    EXPECT_TRUE(mentions(first.wait().messages,
                         {"rank 2 (process", "Restart 1 of 3", "--resume_from_checkpoint latest"}));
    EXPECT_EQ(second.wait().status, 128 + SIGTERM);
  }
  Running first = start(0, run | Flags{{"resume_from_checkpoint", "latest"}});
  EXPECT_EQ(start(1, run).wait().status, 0);
  EXPECT_EQ(first.wait().status, 0);
  EXPECT_TRUE(read_tensors(out_) == train(job({{"max_steps", "500"}})).weights);
}

TEST_F(Machines, SlowPreparationOutlastsEveryTimeLimit) {
  // Machine 1 waits in its tokenising for longer than any limit, as another process holds a lease on its
  // data.
  const fs::path rows = scratch_.write("rows.jsonl", read_file(fixture("models/rows.jsonl")));
  std::optional<File> held(std::in_place, rows, File::Mode::update);
  std::signal(SIGIO, SIG_IGN);
  if (::fcntl(held->descriptor(), F_SETLEASE, F_WRLCK) != 0) GTEST_SKIP() << "this file system has no leases";
  const Flags impatient{{"ddp_timeout", "4"}, {"heartbeat_timeout", "4"}};
  Running second = start(1, impatient | Flags{{"dataset_name", rows}});
  Running first = start(0, impatient);
  first.await_message("Batch:");
  EXPECT_FALSE(first.ends_within(std::chrono::seconds(5)));
  held.reset();
  EXPECT_EQ(first.wait().status, 0);
  EXPECT_EQ(second.wait().status, 0);
}

}  // namespace
}  // namespace troupe::test
