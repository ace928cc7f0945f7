// Faults for a job under `troupe train`, on one machine or on several that share this host.
#include <csignal>

#include "core/error.hpp"
#include "tests/api/soak/broken_run.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// remove_all holds each folder open, and so would go on emptying one that has just become a checkpoint.
void remove_by_paths(const fs::path& path) {
  std::error_code gone;
  for (fs::directory_iterator entry(path, gone); !gone && entry != fs::directory_iterator();
       entry.increment(gone))
    remove_by_paths(entry->path());
  fs::remove(path, gone);
}

class CommandRun final : public BrokenRun {
 public:
  using BrokenRun::BrokenRun;

  void run() override {
    plan_.job["output_dir"] = site_.output();
    const int64_t ranks = std::stoll(plan_.job.at("num_processes"));
    if (plan_.hosting == Hosting::machines) {
      machines_.resize(ranks == 4 && draw(3) > 0 ? 2 : ranks);
      if (ranks > 2 && draw(3) == 0) plan_.job["min_processes"] = "2";
    }
    while (!site_.has_model()) {
      const int64_t saved = site_.newest_checkpoint();
      run_once();
      if (site_.newest_checkpoint() < saved) throw RunError("checkpoint-{} was lost", saved);
      if (site_.has_sound_inputs()) continue;
      if (site_.newest_checkpoint() > 0 && !site_.has_model()) check_refusal();
      site_.restore_inputs();
    }
  }

 private:
  struct Machine {
    std::unique_ptr<Running> process;
    bool is_lost = false;
  };

  Running& supervisor() { return *machines_[0].process; }

  std::string take_log() override {
    const std::string log = supervisor().await_message("");
    return log.substr(std::exchange(log_taken_, log.size()));
  }

  bool has_ended() override { return supervisor().ends_within(0ms); }

  std::vector<RankProcess> ranks() override {
    std::vector<RankProcess> all;
    for (const Machine& machine : machines_) {
      if (machine.is_lost) continue;
      for (const RankProcess& rank : ranks_of(*machine.process)) all.push_back(rank);
    }
    return all;
  }

  void start_machine(size_t index, const Flags& variables = {},
                     Running::Errors errors = Running::Errors::file) {
    const Flags place{{"num_machines", std::to_string(machines_.size())},
                      {"machine_rank", std::to_string(index)},
                      {"main_process_ip", "127.0.0.1"}};
    end_machine(index);
    machines_[index] = {
        std::make_unique<Running>(command("train", machines_.size() > 1 ? plan_.job | place : plan_.job),
                                  fault_variables() | variables, errors)};
  }

  void end_machine(size_t index) {
    const std::unique_ptr<Running> process = std::move(machines_[index].process);
    if (process && index > 0)
      transcript_ += fmt::format(">>> machine {} had logged:\n{}>>>\n", index, process->await_message(""));
  }

  std::vector<Fault> faults() const {
    using enum Fault;
    std::vector<Fault> faults{kill_rank,       freeze_rank,   fail_rank_writes, remove_temporaries,
                              remove_inputs,   change_inputs, fill_disk,        fail_supervisor_writes,
                              kill_supervisor, terminate,     hang_up};
    if (plan_.hosting != Hosting::fixed)
      faults.insert(faults.end(), {kill_rank, kill_rank_twice, kill_rank_twice});
    if (plan_.hosting != Hosting::machines) return faults;
    for (int times = 0; times < 4; ++times)
      faults.insert(faults.end(), {kill_machine, terminate_machine, return_machine, return_machine});
    if (plan_.may_be_slow) faults.push_back(freeze_machine);
    return faults;
  }

  void run_once() {
    const bool is_half_moved =
        exists(site_.output() / "trained-model") || exists(site_.output() / ".incomplete-export/.ready");
    // Only the log tells whether an elastic job has kept its layout.
    const bool blocks_log = plan_.faults > 0 && plan_.hosting == Hosting::fixed && draw(5) == 0;
    const bool kills_at_rename = plan_.faults > int64_t{blocks_log} && draw(5) == 0;
    // A save makes up to two renames, and the model's move about six, so a late start meets each of them.
    const int64_t saves_left =
        (soak_steps - site_.newest_checkpoint()) / std::stoll(plan_.job.at("save_steps"));
    const int64_t fatal_rename = draw(2) == 0 ? 1 + draw(8) : 2 * saves_left + draw(6);
    transcript_ += ">>> starting the job\n";
    start_machine(0, killed_at_rename(kills_at_rename ? fatal_rename : 0),
                  blocks_log ? Running::Errors::full_pipe : Running::Errors::file);
    for (size_t index = 1; index < machines_.size(); ++index) start_machine(index);
    log_taken_ = 0;
    phase_ = Phase::starting;
    worst_ = Fault::kill_rank;
    has_lost_machine_ = false;
    has_launched_ = false;
    log_is_blocked_ = blocks_log;
    if (blocks_log) hit(Fault::block_log);
    while (plan_.faults > 0 && !kills_at_rename && worst_ < Fault::kill_supervisor && !has_ended())
      inject_one_of(faults());
    await_end();
    await_other_machines();
    const Ended ended = std::exchange(machines_[0].process, nullptr)->wait();
    if (kills_at_rename && ended.status == 128 + SIGKILL) {
      hit(Fault::kill_at_rename);
      worst_ = Fault::kill_at_rename;
    }
    check_end(ended, is_half_moved);
  }

  // A machine that had no ranks yet may go on waiting for machine 0.
  void await_other_machines() {
    for (size_t index = 1; index < machines_.size(); ++index) {
      Running& machine = *machines_[index].process;
      const bool had_ranks = machine.await_message("").find(" is process ") != std::string::npos;
      const bool lingers = had_ranks && !machine.ends_within(1min);
      end_machine(index);
      if (lingers) throw RunError("machine {} outlasts the job", index);
    }
  }

  void check_end(const Ended& ended, bool was_half_moved) {
    for (const pid_t process : std::exchange(seen_ranks_, {})) {
      if (!ends(process)) throw RunError("process {} outlasts the job", process);
    }
    // Once it has finished the move, the job is refused like any that would replace a model.
    const bool only_finished_move = was_half_moved && ended.status == 2 && site_.has_model();
    if (only_finished_move)
      count(Tally::Section::circumstances, "followed by a start that only finished a move");
    const bool had_too_few_ranks = is_for_too_few_ranks(ended);
    if (had_too_few_ranks) count(Tally::Section::circumstances, "followed by a stop for too few ranks");
    const bool is_explained = only_finished_move || had_too_few_ranks || worst_ >= Fault::remove_temporaries;
    if (ended.status == 0 ? !site_.has_model() : !is_explained)
      throw RunError("the job ended with {}, {} a model", ended.status,
                     site_.has_model() ? "with" : "without");
  }

  // A machine that the job cannot spare stops it. Machine 0 alone has enough ranks, unless one is left out.
  bool is_for_too_few_ranks(const Ended& ended) const {
    if (!has_lost_machine_) return false;
    const auto says = [&](const char* text) { return ended.messages.find(text) != std::string::npos; };
    const int64_t own = std::stoll(plan_.job.at("num_processes")) / std::ssize(machines_);
    if (own >= std::stoll(plan_.job.at("min_processes")) && !says("is left out")) return false;
    return ended.status == 1 && says("but the job needs");
  }

  void check_refusal() {
    const int64_t kept = site_.newest_checkpoint();
    const Ended refused = run_program(command("train", plan_.job));
    transcript_ += ">>> starting the job without its inputs\n" + refused.messages;
    if (refused.status != 2 || site_.newest_checkpoint() != kept)
      throw RunError("without its inputs, the job ended with {}", refused.status);
    count(Tally::Section::circumstances, "followed by a refusal");
  }

  void inject(Fault fault) override {
    const std::vector<RankProcess> present = ranks();
    for (const RankProcess& rank : present) seen_ranks_.insert(rank.id);
    has_launched_ = has_launched_ || !present.empty();
    if (fault <= Fault::kill_rank_twice) return inject_into_rank(fault);
    // Before the launch, other inputs would simply make another job, and a lost machine would be waited for.
    if (fault <= Fault::change_inputs && !has_launched_) return;
    if (fault <= Fault::return_machine) return inject_into_machine(fault);
    if ((fault == Fault::remove_inputs || fault == Fault::change_inputs) && !site_.has_sound_inputs()) return;
    hit(fault);
    worst_ = std::max(worst_, fault);
    if (fault < Fault::fail_supervisor_writes) return inject_into_files(fault);
    if (fault == Fault::fail_supervisor_writes) return fail_supervisor_writes();
    if (fault == Fault::kill_supervisor) return static_cast<void>(::kill(supervisor().id(), SIGKILL));
    ::kill(supervisor().id(), fault == Fault::terminate ? SIGTERM : SIGHUP);
    if (fault != Fault::hang_up) return;
    for (const RankProcess& rank : present) ::kill(rank.id, SIGHUP);
  }

  void inject_into_files(Fault fault) {
    if (fault == Fault::remove_inputs) return site_.remove_inputs();
    if (fault == Fault::change_inputs) return site_.change_inputs(draw(2) == 0);
    if (fault == Fault::remove_temporaries) {
      for (const char* name : {".incomplete-export", ".incomplete-checkpoints", ".cache", ".claim"})
        remove_by_paths(site_.output() / name);
      return;
    }
    may_lack_log_ = true;
    write_file(site_ / "full", "");
    await_briefly(1ms * draw(1000));
    fs::remove(site_ / "full");
  }

  void fail_supervisor_writes() {
    may_lack_log_ = true;
    // The line that tells of a new layout may be among those that it cannot write.
    may_have_changed_layout_ = may_have_changed_layout_ || plan_.hosting != Hosting::fixed;
    fail_writes(supervisor().id());
    await_briefly(200ms);
    fail_writes(supervisor().id(), false);
  }

  void await_briefly(std::chrono::milliseconds limit) {
    await(limit, [this, steps = logged_steps_] { return logged_steps_ > steps + 5; });
  }

  void inject_into_machine(Fault fault) {
    std::vector<size_t> candidates;
    for (size_t index = 1; index < machines_.size(); ++index) {
      const Machine& machine = machines_[index];
      // A machine that was told to leave is started again only once it has.
      if (fault == Fault::return_machine ? machine.process->ends_within(0ms)
                                         : !machine.is_lost && !ranks_of(*machine.process).empty())
        candidates.push_back(index);
    }
    if (candidates.empty()) return;
    const size_t index = candidates[draw(std::ssize(candidates))];
    hit(fault);
    transcript_ += fmt::format(">>> that is machine {}\n", index);
    if (fault == Fault::return_machine) return return_machine(index);
    machines_[index].is_lost = has_lost_machine_ = true;
    Running& machine = *machines_[index].process;
    if (fault == Fault::freeze_machine) return freeze(machine);
    ::kill(machine.id(), fault == Fault::kill_machine ? SIGKILL : SIGTERM);
  }

  // The job would often be over before the machine has joined, so one rank pauses for less than its timeout.
  void return_machine(size_t index) {
    start_machine(index);
    const std::vector<RankProcess> near = ranks_of(supervisor());
    if (near.empty()) return;
    ::kill(near[0].id, SIGSTOP);
    await(900ms);
    ::kill(near[0].id, SIGCONT);
  }

  // It wakes once the job has gone on without it, and must then do no harm.
  void freeze(const Running& machine) {
    std::vector<pid_t> processes = machine.children();
    processes.push_back(machine.id());
    for (const pid_t process : processes) ::kill(process, SIGSTOP);
    fs::remove(site_ / "hold");
    await(1min, [this, steps = logged_steps_] { return logged_steps_ > steps + 3; });
    for (const pid_t process : processes) ::kill(process, SIGCONT);
  }

  std::vector<Machine> machines_{1};
  std::set<pid_t> seen_ranks_;

  // Of the present start.
  size_t log_taken_ = 0;
  Fault worst_ = Fault::kill_rank;
  bool has_lost_machine_ = false;
  bool has_launched_ = false;
};

}  // namespace

std::unique_ptr<BrokenRun> command_run(RunPlan plan, Site& site, Tally& tally) {
  return std::make_unique<CommandRun>(std::move(plan), site, tally);
}

}  // namespace troupe::test
