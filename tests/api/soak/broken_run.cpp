#include "tests/api/soak/broken_run.hpp"

#include <csignal>
#include <fstream>
#include <thread>

#include "core/error.hpp"

namespace troupe::test {

using namespace std::chrono_literals;

std::vector<BrokenRun::RankProcess> BrokenRun::ranks_of(const Running& parent) {
  std::vector<RankProcess> ranks;
  for (const pid_t child : parent.children()) {
    // A process that has ended has no command line.
    std::ifstream command_line(fmt::format("/proc/{}/cmdline", child));
    Words words;
    for (std::string word; std::getline(command_line, word, '\0');) words.push_back(word);
    std::string state;
    std::getline(std::ifstream(fmt::format("/proc/{}/stat", child)), state);
    if (words.size() > 2 && words[1] == "rank" && state.find(") T ") == std::string::npos)
      ranks.push_back({std::stoll(words[2]), child});
  }
  return ranks;
}

Flags BrokenRun::fault_variables() const {
  return disk_full_while(site_ / "full") | snapshots_held_while(site_ / "hold", site_ / "held");
}

void BrokenRun::inject_one_of(const std::vector<Fault>& faults) {
  await_moment();
  if (!has_ended()) inject(faults[draw(std::ssize(faults))]);
  std::filesystem::remove(site_ / "hold");
  std::filesystem::remove(site_ / "held");
}

// Most waits end with the job's progress, so that a faster machine does not finish the job between two
// faults.
void BrokenRun::await_moment() {
  const int64_t steps = logged_steps_;
  const int64_t choice = draw(6);
  if (log_is_blocked_) {
    await(1ms * draw(600));
  } else if (choice < 2 && expects_new_ranks_) {
    await(4s, [&] { return phase_ != Phase::training || logged_steps_ > steps + 2; });
    await(1ms * draw(200), [&] { return logged_steps_ > steps + 2; });
  } else if (choice < 4 && plan_.job.at("snapshot_seconds") == "0.001") {
    write_file(site_ / "hold", "");
    await(4s, [&] { return exists(site_ / "held") || logged_steps_ > steps + 5; });
  } else if (choice < 5) {
    await(4s, [&] { return logged_steps_ > steps + 1 && phase_ == Phase::training; });
    await(1ms * draw(10));
  } else {
    await(1ms * draw(1500), [&] { return logged_steps_ > steps + 3; });
  }
}

void BrokenRun::inject_into_rank(Fault fault) {
  const std::vector<RankProcess> present = ranks();
  if (present.empty()) return;
  const RankProcess victim = present[draw(std::ssize(present))];
  if (fault == Fault::kill_rank_twice) {
    ::kill(victim.id, SIGKILL);
    transcript_ += fmt::format(">>> killing rank {}, and its successor\n", victim.rank);
    pid_t successor = 0;
    await(10s, [&] {
      std::this_thread::sleep_for(20ms);
      for (const RankProcess& each : ranks()) {
        if (each.rank == victim.rank && each.id != victim.id) successor = each.id;
      }
      return successor != 0;
    });
    hit(successor == 0 ? Fault::kill_rank : fault);
    if (successor != 0) ::kill(successor, SIGKILL);
    return;
  }
  hit(fault);
  transcript_ += fmt::format(">>> that is rank {}, process {}\n", victim.rank, victim.id);
  if (fault == Fault::fail_rank_writes) return fail_writes(victim.id);
  ::kill(victim.id, fault == Fault::kill_rank ? SIGKILL : SIGSTOP);
}

void BrokenRun::hit(Fault fault) {
  --plan_.faults;
  transcript_ += fmt::format(">>> one of the {}\n", name_of(fault));
  expects_new_ranks_ = fault <= Fault::terminate_service;
  count(Tally::Section::faults, name_of(fault));
  const auto note = [&](const char* row) { count(Tally::Section::circumstances, row); };
  constexpr std::array phases{"during a start", "during training", "during a recovery", "during a resize"};
  note(phases.at(static_cast<size_t>(phase_)));
  std::error_code absent;
  if (exists(site_ / "held")) note("with a snapshot unfinished");
  if (!is_empty(site_.output() / ".incomplete-checkpoints", absent) && !absent)
    note("with a save unfinished");
  if (exists(site_.output() / "trained-model")) note("with the model half moved");
}

bool BrokenRun::await(std::chrono::milliseconds limit, const std::function<bool()>& condition) {
  for (const auto deadline = std::chrono::steady_clock::now() + limit;; std::this_thread::sleep_for(5ms)) {
    follow_log();
    if (condition && condition()) return true;
    if (has_ended() || std::chrono::steady_clock::now() >= deadline) return false;
  }
}

void BrokenRun::await_end() {
  await(3min);
  if (!has_ended()) throw RunError("the job hangs");
  follow_log();
}

void BrokenRun::follow_log() {
  unfinished_line_ += take_log();
  size_t begin = 0;
  for (size_t end = 0; (end = unfinished_line_.find('\n', begin)) != std::string::npos; begin = end + 1)
    read_line(std::string_view(unfinished_line_).substr(begin, end + 1 - begin));
  unfinished_line_.erase(0, begin);
}

void BrokenRun::read_line(std::string_view line) {
  transcript_ += line;
  const auto has = [&](std::string_view text) { return line.find(text) != std::string_view::npos; };
  if (has("passing over")) throw RunError("a checkpoint was damaged");
  if (line.starts_with("step ")) ++logged_steps_;
  if (has("Memory: rank 0")) phase_ = Phase::training;
  if (has("Restart ")) phase_ = Phase::recovering;
  if (has("Resuming from the snapshot"))
    count(Tally::Section::runs, "times that one went on from a snapshot");
  if (!has("Going on with")) return;
  phase_ = Phase::resizing;
  may_have_changed_layout_ = true;
  count(Tally::Section::runs, "times that one changed its layout");
}

}  // namespace troupe::test
