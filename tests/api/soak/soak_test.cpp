// Injects seeded faults into running jobs, each of which must end as if there had been none. On the way a job
// may be refused, if nothing is lost. TROUPE_SOAK_FAULTS and TROUPE_SOAK_SEED change how many faults and
// which.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <csignal>

#include "core/environment.hpp"
#include "core/random.hpp"
#include "io/weights/tensor_files.hpp"
#include "tests/harness/model_copy.hpp"
#include "tests/harness/program.hpp"
#include "tests/harness/thread_job.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

enum class Fault {
  // The job must carry on through these by itself.
  kill_rank,
  freeze_rank,
  fail_rank_writes,
  // It may have to be started again after these.
  remove_temporaries,
  remove_inputs,
  change_inputs,
  fill_disk,
  fail_supervisor_writes,
  // These end it.
  kill_supervisor,
  terminate,
  hang_up,
  // These are set up at its start.
  block_log,
  kill_at_rename
};
constexpr std::array fault_names{"killed ranks",
                                 "frozen ranks",
                                 "ranks with failing writes",
                                 "removed temporary folders",
                                 "removed inputs",
                                 "changed inputs",
                                 "full disks",
                                 "supervisors with failing writes",
                                 "killed supervisors",
                                 "SIGTERMs",
                                 "SIGHUPs",
                                 "blocked logs",
                                 "kills at a rename"};

// Saves follow each other closely, so that many faults meet one.
Flags job_for(RandomKey key, const fs::path& inputs) {
  const int64_t tensor = 1 + key[0].below(2);
  const int64_t sequence = 1 + key[1].below(2);
  const int64_t data = tensor * sequence == 4 ? 1 : 2;
  return fixture_job("qwen3") | Flags{{"model_name_or_path", inputs / "model"},
                                      {"dataset_name", inputs / "rows.jsonl"},
                                      {"num_processes", std::to_string(data * sequence * tensor)},
                                      {"tensor_parallel_size", std::to_string(tensor)},
                                      {"sequence_parallel_size", std::to_string(sequence)},
                                      {"zero_stage", std::to_string(key[2].below(4))},
                                      {"offload_optimizer_device", key[3].below(3) == 0 ? "cpu" : "none"},
                                      {"fp16", key[4].below(3) == 0 ? "true" : "false"},
                                      {"use_peft", key[5].below(3) == 0 ? "true" : "false"},
                                      {"resume_from_checkpoint", key[6].below(2) == 0 ? "latest" : "None"},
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

// One job's folders.
class Site {
 public:
  Site() { restore_inputs(); }

  fs::path inputs() const { return scratch_ / "inputs"; }
  fs::path output(const char* name = "broken") const { return scratch_ / name; }
  fs::path full_flag() const { return scratch_ / "full"; }
  bool has_sound_inputs() const { return has_sound_inputs_; }

  void restore_inputs() {
    remove_inputs();
    fs::create_directory(inputs());
    copy_model("qwen3", inputs() / "model", Json::object());
    fs::copy(fixture("models/rows.jsonl"), inputs());
    has_sound_inputs_ = true;
  }

  void remove_inputs() {
    fs::remove_all(inputs());
    has_sound_inputs_ = false;
  }

  void change_inputs(bool weights) {
    if (!std::exchange(has_sound_inputs_, false)) return;
    if (!weights) return write_file(inputs() / "rows.jsonl", R"({"input_ids": [1, 2]}{"input_ids": [3, 4]})");
    float value = 1;
    TensorFiles(inputs() / "model", TensorFiles::Access::write)
        .write("model.embed_tokens.weight", {{5, 6}, {1, 2}}, View::vector(&value, DType::f32, 1));
  }

  // 0 if there is none.
  int64_t newest_checkpoint() const {
    int64_t newest = 0;
    for (const std::string& name : fs::exists(output()) ? names_in(output()) : std::set<std::string>()) {
      if (name.starts_with("checkpoint-")) newest = std::max<int64_t>(newest, std::stoll(name.substr(11)));
    }
    return newest;
  }

  bool has_model() const {
    return fs::exists(output() / "config.json") || fs::exists(output() / "adapter_config.json");
  }

 private:
  Scratch scratch_;
  bool has_sound_inputs_ = false;
};

class Soak : public testing::Test {
 protected:
  // Starts the job again and again, as a scheduler would, until it has left a model.
  void run_with_faults(const Flags& flags, Site& site, int64_t until_faults) {
    const Words job =
        command("train", flags | Flags{{"output_dir", site.output()}, {"save_strategy", "steps"}});
    while (!site.has_model()) {
      const int64_t saved = site.newest_checkpoint();
      ASSERT_NO_FATAL_FAILURE(run_once(job, site, until_faults));
      ASSERT_GE(site.newest_checkpoint(), saved);
      if (site.has_sound_inputs()) continue;
      if (const int64_t kept = site.newest_checkpoint(); kept > 0 && !site.has_model()) {
        const Ended refused = run_program(job);
        ASSERT_EQ(refused.status, 2) << refused.messages;
        ASSERT_EQ(site.newest_checkpoint(), kept);
        ++counts_["of all these, followed by a refusal"];
      }
      site.restore_inputs();
    }
  }

  void run_once(const Words& job, Site& site, int64_t until_faults) {
    const bool is_half_moved = fs::exists(site.output() / "trained-model") ||
                               fs::exists(site.output() / ".incomplete-export/.ready");
    const bool blocks_log = faults_ < until_faults && draw(5) == 0;
    if (blocks_log) note(Fault::block_log, site);
    // A save makes up to two renames, and the model's move about six, so a late start meets each of them.
    const bool kills_at_rename = faults_ < until_faults && draw(3) == 0;
    const int64_t saves_left = (150 - site.newest_checkpoint()) / 3;
    const int64_t fatal_rename = draw(2) == 0 ? 1 + draw(8) : 2 * saves_left + draw(6);
    Running running(job,
                    disk_full_while(site.full_flag()) | killed_at_rename(kills_at_rename ? fatal_rename : 0),
                    blocks_log ? Running::Errors::full_pipe : Running::Errors::file);
    std::set<pid_t> processes;
    Fault worst = Fault::kill_rank;
    while (faults_ < until_faults && !kills_at_rename && worst < Fault::kill_supervisor &&
           !running.ends_within(1ms * draw(1500))) {
      const std::vector<pid_t> ranks = running.children();
      processes.insert(ranks.begin(), ranks.end());
      const auto fault = static_cast<Fault>(draw(static_cast<int64_t>(Fault::block_log)));
      // Other inputs before the first start would simply make another job.
      if (fault <= Fault::change_inputs && ranks.empty()) continue;
      note(fault, site);
      inject(fault, running, ranks, site);
      worst = std::max(worst, fault);
    }
    ASSERT_TRUE(running.ends_within(3min)) << "the job hangs: " << running.await_message("");
    const Ended ended = running.wait();
    if (kills_at_rename && ended.status == 128 + SIGKILL) note(Fault::kill_at_rename, site);
    // Once it has finished the move, the job is refused like any that would replace a model.
    const bool only_finished_move = is_half_moved && ended.status == 2 && site.has_model();
    if (only_finished_move) ++counts_["of all these, followed by a start that only finished the move"];
    ASSERT_TRUE(ended.status == 0 || only_finished_move || worst > Fault::fail_rank_writes || kills_at_rename)
        << ended.status << ": " << ended.messages;
    ASSERT_TRUE(ended.status != 0 || site.has_model());
    ASSERT_EQ(ended.messages.find("passing over"), std::string::npos) << ended.messages;
    for (const pid_t process : processes) ASSERT_TRUE(ends(process));
    // A log that met a full disk may be missing.
    may_lack_log_ = may_lack_log_ || worst >= Fault::fill_disk;
  }

  void inject(Fault fault, const Running& running, const std::vector<pid_t>& ranks, Site& site) {
    const auto any_rank = [&] { return ranks[draw(std::ssize(ranks))]; };
    std::error_code in_use;
    switch (fault) {
      case Fault::kill_rank: ::kill(any_rank(), SIGKILL); break;
      case Fault::freeze_rank: ::kill(any_rank(), SIGSTOP); break;
      case Fault::fail_rank_writes: fail_writes(any_rank()); break;
      case Fault::remove_temporaries:
        for (const char* name : {".incomplete-export", ".incomplete-checkpoints", ".cache", ".claim"})
          fs::remove_all(site.output() / name, in_use);
        break;
      case Fault::remove_inputs: site.remove_inputs(); break;
      case Fault::change_inputs: site.change_inputs(draw(2) == 0); break;
      case Fault::fill_disk:
        write_file(site.full_flag(), "");
        running.ends_within(1ms * draw(1000));
        fs::remove(site.full_flag());
        break;
      case Fault::fail_supervisor_writes:
        fail_writes(running.id());
        running.ends_within(200ms);
        fail_writes(running.id(), false);
        break;
      case Fault::kill_supervisor: ::kill(running.id(), SIGKILL); break;
      case Fault::terminate: ::kill(running.id(), SIGTERM); break;
      default:
        ::kill(running.id(), SIGHUP);
        for (const pid_t rank : ranks) ::kill(rank, SIGHUP);
    }
  }

  void note(Fault fault, const Site& site) {
    ++faults_;
    ++counts_[fault_names.at(static_cast<size_t>(fault))];
    std::error_code absent;
    if (!fs::is_empty(site.output() / ".incomplete-checkpoints", absent) && !absent)
      ++counts_["of all these, with a save unfinished"];
    if (fs::exists(site.output() / "trained-model")) ++counts_["of all these, with the model half moved"];
  }

  int64_t draw(int64_t limit) { return key_[draws_++].below(limit); }

  const Environment environment_ = Environment::of_process();
  const RandomKey key_{std::stoull(environment_.get("TROUPE_SOAK_SEED").value_or("1"))};
  uint64_t draws_ = 0;
  int64_t faults_ = 0;
  bool may_lack_log_ = false;
  std::map<std::string, int64_t> counts_;
};

TEST_F(Soak, EveryRunEndsWithTheBitsOfAnUnbrokenOne) {
  constexpr int64_t most_in_a_run = 10;
  const int64_t wanted = std::stoll(environment_.get("TROUPE_SOAK_FAULTS").value_or("12"));
  int64_t runs = 0;
  for (; faults_ < wanted; ++runs) {
    Site site;
    const Flags job = job_for(key_[~static_cast<uint64_t>(runs)], site.inputs());
    SCOPED_TRACE(Json(job).dump());
    ASSERT_EQ(run_program(command("train", job | Flags{{"output_dir", site.output("unbroken")}})).status, 0);
    may_lack_log_ = false;
    ASSERT_NO_FATAL_FAILURE(run_with_faults(job, site, std::min(wanted, faults_ + most_in_a_run)));
    ASSERT_TRUE(read_tensors(site.output()) == read_tensors(site.output("unbroken")));
    if (may_lack_log_ && !fs::exists(site.output() / "trainer_state.json")) {
      ++counts_["of all these, leaving the model without its log"];
      continue;
    }
    ASSERT_EQ(timeless_log(site.output()), timeless_log(site.output("unbroken")));
  }
  fmt::print("{} faults in {} runs\n", faults_, runs);
  for (const auto& [name, count] : counts_) fmt::print("{:>5} {}\n", count, name);
}

}  // namespace
}  // namespace troupe::test
