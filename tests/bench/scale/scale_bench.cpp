// Measures the real supervisor and rendezvous with simulated ranks, each a process. The job starts, takes
// steps, saves, loses a rank, starts again and ends. This process is machine 0, and the figures are its own.
//
//   scale_bench RANKS MACHINES SECONDS_OF_STEPS [NAME=VALUE...]   with further settings, or tcp=true
#include <fmt/format.h>
#include <spdlog/sinks/base_sink.h>
#include <sys/resource.h>

#include <csignal>
#include <fstream>
#include <future>
#include <list>
#include <nlohmann/json.hpp>
#include <set>

#include "actors/supervisor/run_job.hpp"
#include "core/process.hpp"
#include "io/checkpoint/manifest.hpp"
#include "job/child_process.hpp"
#include "tests/bench/scale/simulated_rank.hpp"
#include "tests/harness/silent_observer.hpp"
#include "tests/harness/thread_job.hpp"

namespace troupe::test {
namespace {

// A rank is named within this time.
constexpr int64_t seconds_to_find_a_straggler = 30;

double seconds_of(timeval time) {
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
}

int64_t entries_in(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), std::filesystem::directory_iterator());
}

// Prints a line for each phase of the job.
class Phases {
 public:
  Phases() {
    fmt::print("  {:<24}{:>8}{:>8}{:>10}{:>9}{:>7}\n", "phase", "wall s", "CPU s", "peak MiB", "threads",
               "files");
    end("");
  }

  void end(std::string_view phase) {
    rusage usage{};
    ::getrusage(RUSAGE_SELF, &usage);
    const double cpu = seconds_of(usage.ru_utime) + seconds_of(usage.ru_stime);
    const double wall = static_cast<double>(Span::now()) / 1e9;
    if (!phase.empty()) {
      fmt::print("  {:<24}{:>8.1f}{:>8.2f}{:>10}{:>9}{:>7}\n", phase, wall - wall_, cpu - cpu_,
                 usage.ru_maxrss / 1024, entries_in("/proc/self/task"), entries_in("/proc/self/fd"));
      std::fflush(stdout);
    }
    wall_ = wall;
    cpu_ = cpu;
  }

 private:
  double wall_ = 0;
  double cpu_ = 0;
};

class LineSink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  explicit LineSink(std::function<void(std::string_view)> on_line) : on_line_(std::move(on_line)) {}

 private:
  void sink_it_(const spdlog::details::log_msg& line) override {
    on_line_({line.payload.data(), line.payload.size()});
  }
  void flush_() override {}

  const std::function<void(std::string_view)> on_line_;
};

// Kills rank 0 as soon as the checkpoint is whole.
class ScaleObserver final : public SilentObserver {
 public:
  ScaleObserver(Phases& phases, int64_t saved_step) : phases_(phases), saved_step_(saved_step) {
    log().set_level(spdlog::level::debug);
    log().sinks().push_back(std::make_shared<LineSink>([this](std::string_view line) { read(line); }));
  }

  void on_claimed(const std::vector<std::string>& /*lineage*/) override { phases_.end("prepare the job"); }

  void on_start(const StepSchedule& /*schedule*/, int64_t steps_done) override {
    phases_.end(steps_done == 0 ? "start the ranks" : "start them again");
    starts.push_back(steps_done);
  }

  void on_step(const control::StepDone& step) override {
    if (step.step == saved_step_) phases_.end("steps and pulses");
  }

  void on_resuming(const std::vector<std::string>& /*entries*/, int64_t /*step*/) override {
    phases_.end("end them, check the save");
  }

  void on_ranks(const std::vector<RankStatus>& ranks) override {
    first_rank_ = static_cast<pid_t>(ranks.at(0).pid);
    for (const RankStatus& status : ranks) {
      if (status.slowdown) stragglers.insert(status.rank);
    }
  }

  std::vector<int64_t> starts;  // The step from which each attempt went on.
  std::set<int64_t> stragglers;
  size_t longest_line = 0;
  int64_t snapshots = 0;

 private:
  void read(std::string_view line) {
    longest_line = std::max(longest_line, line.size());
    if (line.starts_with("Took a snapshot")) ++snapshots;
    if (line != fmt::format("Saved checkpoint-{}", saved_step_)) return;
    phases_.end("save");
    TROUPE_ASSERT(first_rank_ > 0);
    ::kill(first_rank_, SIGKILL);
  }

  Phases& phases_;
  const int64_t saved_step_;
  pid_t first_rank_ = 0;
};

JobRequest request_for(const Flags& flags, const Environment& environment) {
  JobRequest request{given(flags), environment, this_program()};
  request.launch = find_launch(parse_settings(request.settings), Environment());
  return request;
}

// Another machine of the job.
class Machine {
 public:
  Machine(const Flags& flags, int64_t index, const Environment& environment)
      : process_(
            {this_program(), "machine", Json(flags | Flags{{"machine_rank", std::to_string(index)}}).dump(),
             std::to_string(::getpid())},
            environment, {}, [this](bool cleanly, const std::string&) { end_.set_value(cleanly); }) {}

  bool ends_well() { return end_.get_future().get(); }

 private:
  std::promise<bool> end_;
  ChildProcess process_;
};

// The model is narrow, but as deep as one of 8 billion parameters, and its shards too begin and end within
// rows. So it has about as many collectives and pieces.
Flags scale_job(const Scratch& scratch, int64_t ranks, int64_t machines, int64_t saved_step) {
  const Json config{{"hidden_size", 144},
                    {"intermediate_size", 400},
                    {"num_attention_heads", 8},
                    {"num_hidden_layers", 32}};
  return random_job(scratch, config, std::vector<int64_t>(ranks, 4)) |
         Flags{{"output_dir", scratch / "out"},
               {"num_processes", std::to_string(ranks)},
               {"num_machines", std::to_string(machines)},
               {"machine_rank", "0"},
               {"main_process_ip", "127.0.0.1"},
               {"zero_stage", "3"},
               {"heartbeat_timeout", "300"},  // The ranks share this host's few cores.
               {"per_device_train_batch_size", "1"},
               {"save_strategy", "steps"},
               {"save_steps", std::to_string(saved_step)},
               {"max_steps", std::to_string(saved_step + 1)}};
}

void measure_scale(const std::vector<std::string>& words, Environment environment) {
  if (words.size() < 3) throw InputError("give the ranks, the machines and the seconds of steps");
  const int64_t ranks = std::stoll(words[0]);
  const int64_t machines = std::stoll(words[1]);
  const std::chrono::seconds seconds(std::stoll(words[2]));
  const int64_t saved_step = std::max<int64_t>(seconds / simulated_step, 2);
  const Scratch scratch;
  Flags flags = scale_job(scratch, ranks, machines, saved_step);
  for (const std::string& word : std::span(words).subspan(3))
    flags[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  if (const auto tcp = flags.extract("tcp")) environment.set(tcp_variable, tcp.mapped());

  fmt::print("{} ranks on {} machines {}\n", ranks, machines, fmt::join(std::span(words).subspan(3), " "));
  Phases phases;
  std::list<Machine> others;
  for (int64_t index = 1; index < machines; ++index) others.emplace_back(flags, index, environment);
  ScaleObserver observer(phases, saved_step);
  run_job(request_for(flags, environment), observer);
  if (!std::ranges::all_of(others, &Machine::ends_well)) throw RunError("another machine failed");
  phases.end("last step and export");

  const std::filesystem::path checkpoint = scratch / "out" / fmt::format("checkpoint-{}", saved_step);
  const size_t pieces = Manifest::read(checkpoint).pieces.size();
  phases.end("a rank's manifest read");
  fmt::print("  {} pieces in a manifest of {} KiB; {} snapshots; the log's longest entry has {} bytes\n",
             pieces, std::filesystem::file_size(checkpoint / Manifest::file_name) / 1024, observer.snapshots,
             observer.longest_line);
  if (observer.starts != std::vector<int64_t>{0, saved_step})
    throw RunError("the attempts went on from the steps {}", fmt::join(observer.starts, ", "));
  if (seconds.count() >= seconds_to_find_a_straggler && observer.stragglers != std::set{ranks - 1})
    throw RunError("the stragglers were ({}), and not the last rank", fmt::join(observer.stragglers, ", "));
}

// Real machines and ranks have cores of their own. Here they give way, or machine 0 would seem silent.
void run_role(const std::vector<std::string>& words, const Environment& environment) {
  if (words.size() == 4 && words[0] == "rank") {
    ::setpriority(PRIO_PROCESS, 0, 19);
    return run_simulated_rank({words[2], std::stoll(words[1]), std::stoi(words[3])}, environment);
  }
  if (words.size() != 3 || words[0] != "machine") return measure_scale(words, environment);
  ::setpriority(PRIO_PROCESS, 0, 12);
  tie_to_supervisor(std::stoi(words[2]));
  SilentObserver observer;
  run_job(request_for(Json::parse(words[1]).get<Flags>(), environment), observer);
}

}  // namespace
}  // namespace troupe::test

int main(int argc, char** argv) try {
  troupe::harden_process();
  troupe::test::run_role({argv + 1, argv + argc}, troupe::Environment::of_process());
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
