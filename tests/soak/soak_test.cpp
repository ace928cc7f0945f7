// Injects seeded faults into running jobs, each of which must end as if there had been none.
// TROUPE_SOAK_FAULTS and TROUPE_SOAK_SEED change how many and which.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <csignal>

#include "core/environment.hpp"
#include "core/random.hpp"
#include "tests/harness/program.hpp"
#include "tests/harness/thread_job.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

enum class Fault {
  kill_rank,
  freeze_rank,
  fail_rank_writes,
  kill_supervisor,
  fail_supervisor_writes,
  terminate
};
constexpr std::array fault_names{"killed ranks",
                                 "frozen ranks",
                                 "ranks with failing writes",
                                 "killed supervisors",
                                 "supervisors with failing writes",
                                 "requests to stop"};

// Saves follow each other closely, so that many faults meet one.
Flags job_for(RandomKey key) {
  const int64_t tensor = 1 + key[0].below(2);
  const int64_t sequence = 1 + key[1].below(2);
  const int64_t data = tensor * sequence == 4 ? 1 : 2;
  return fixture_job("qwen3") | Flags{{"num_processes", std::to_string(data * sequence * tensor)},
                                      {"tensor_parallel_size", std::to_string(tensor)},
                                      {"sequence_parallel_size", std::to_string(sequence)},
                                      {"zero_stage", std::to_string(key[2].below(4))},
                                      {"offload_optimizer_device", key[3].below(3) == 0 ? "cpu" : "none"},
                                      {"fp16", key[4].below(3) == 0 ? "true" : "false"},
                                      {"loss_scale_window", "7"},
                                      {"per_device_train_batch_size", "1"},
                                      {"learning_rate", "1e-3"},
                                      {"max_steps", "150"},
                                      {"logging_steps", "7"},
                                      {"eval_split", "0.2"},
                                      {"eval_steps", "9"},
                                      {"save_steps", "3"},
                                      {"save_total_limit", "1"},
                                      {"save_dtype", "float32"},
                                      {"heartbeat_timeout", "2"},
                                      {"max_restarts", "1000"}};
}

class Soak : public testing::Test {
 protected:
  // Starts the job again and again, as a scheduler would, until it succeeds.
  void run_with_faults(const Flags& job, const fs::path& output, int64_t until_faults) {
    for (bool finished = false; !finished;) {
      Running running(command("train", job | Flags{{"output_dir", output},
                                                   {"save_strategy", "steps"},
                                                   {"resume_from_checkpoint", "latest"}}));
      std::set<pid_t> processes;
      bool may_fail = false;
      bool is_ending = false;
      while (faults_ < until_faults && !is_ending && !running.ends_within(1ms * draw(1500))) {
        const std::vector<pid_t> ranks = running.children();
        processes.insert(ranks.begin(), ranks.end());
        const auto fault = static_cast<Fault>(draw(fault_names.size()));
        if (fault < Fault::kill_supervisor && ranks.empty()) continue;
        note(fault, output);
        inject(fault, running, ranks);
        may_fail |= fault >= Fault::kill_supervisor;
        is_ending = fault == Fault::kill_supervisor || fault == Fault::terminate;
      }
      ASSERT_TRUE(running.ends_within(3min)) << "the job hangs: " << running.await_message("");
      const Ended ended = running.wait();
      finished = ended.status == 0;
      ASSERT_TRUE(finished || may_fail) << ended.status << ": " << ended.messages;
      ASSERT_EQ(ended.messages.find("passing over"), std::string::npos) << ended.messages;
      for (const pid_t process : processes) ASSERT_TRUE(ends(process));
    }
  }

  void inject(Fault fault, const Running& running, const std::vector<pid_t>& ranks) {
    const auto any_rank = [&] { return ranks[draw(std::ssize(ranks))]; };
    switch (fault) {
      case Fault::kill_rank: ::kill(any_rank(), SIGKILL); break;
      case Fault::freeze_rank: ::kill(any_rank(), SIGSTOP); break;
      case Fault::fail_rank_writes: fail_writes(any_rank()); break;
      case Fault::kill_supervisor: ::kill(running.id(), SIGKILL); break;
      case Fault::terminate: ::kill(running.id(), SIGTERM); break;
      case Fault::fail_supervisor_writes:
        fail_writes(running.id());
        running.ends_within(200ms);
        fail_writes(running.id(), false);
        break;
    }
  }

  void note(Fault fault, const fs::path& output) {
    ++faults_;
    ++counts_[fault_names.at(static_cast<size_t>(fault))];
    std::error_code absent;
    if (!fs::is_empty(output / ".incomplete-checkpoints", absent) && !absent)
      ++counts_["of all these, with a save unfinished"];
  }

  int64_t draw(int64_t limit) { return key_[draws_++].below(limit); }

  const Environment environment_ = Environment::of_process();
  const RandomKey key_{std::stoull(environment_.get("TROUPE_SOAK_SEED").value_or("1"))};
  uint64_t draws_ = 0;
  int64_t faults_ = 0;
  std::map<std::string, int64_t> counts_;
};

TEST_F(Soak, EveryRunEndsWithTheBitsOfAnUnbrokenOne) {
  constexpr int64_t most_in_a_run = 10;
  const int64_t wanted = std::stoll(environment_.get("TROUPE_SOAK_FAULTS").value_or("12"));
  int64_t runs = 0;
  for (; faults_ < wanted; ++runs) {
    const Scratch scratch;
    const Flags job = job_for(key_[~static_cast<uint64_t>(runs)]);
    SCOPED_TRACE(Json(job).dump());
    ASSERT_EQ(run_program(command("train", job | Flags{{"output_dir", scratch / "unbroken"}})).status, 0);
    ASSERT_NO_FATAL_FAILURE(
        run_with_faults(job, scratch / "broken", std::min(wanted, faults_ + most_in_a_run)));
    ASSERT_EQ(timeless_log(scratch / "broken"), timeless_log(scratch / "unbroken"));
    ASSERT_TRUE(read_tensors(scratch / "broken") == read_tensors(scratch / "unbroken"));
  }
  fmt::print("{} faults in {} runs\n", faults_, runs);
  for (const auto& [name, count] : counts_) fmt::print("{:>5} {}\n", count, name);
}

}  // namespace
}  // namespace troupe::test
