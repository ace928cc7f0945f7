#include "tests/harness/program.hpp"

#include <fcntl.h>
#include <pty.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <fstream>
#include <thread>

#include "core/error.hpp"

namespace troupe::test {
namespace {

template <class Condition>
bool comes_true(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

std::vector<char*> pointers_to(Words& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return pointers;
}

Words environment_with(const Flags& variables) {
  Words words;
  for (const auto& [name, value] : variables) words.push_back(fmt::format("{}={}", name, value));
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!variables.contains(text.substr(0, text.find('=')))) words.push_back(text);
  }
  return words;
}

}  // namespace

Words command(const std::string& name, const Flags& flags) {
  Words words{name};
  for (const auto& [flag, value] : flags) words.insert(words.end(), {"--" + flag, value});
  return words;
}

Running::Running(const Words& arguments, const Flags& variables, Errors errors, const Words& wrapper) {
  const std::filesystem::path output = scratch_.write("output", "");
  const std::filesystem::path messages = scratch_.write("messages", "");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, output.c_str(), O_WRONLY | O_APPEND, 0);
  int far_end = -1;
  if (errors == Errors::terminal) {
    TROUPE_ASSERT(::openpty(&terminal_, &far_end, nullptr, nullptr, nullptr) == 0);
    ::fcntl(terminal_, F_SETFL, O_NONBLOCK);
    posix_spawn_file_actions_adddup2(&actions, far_end, STDERR_FILENO);
  } else if (errors == Errors::full_pipe) {
    std::array<int, 2> ends{};
    TROUPE_ASSERT(::pipe2(ends.data(), O_CLOEXEC) == 0);
    const std::string filling(::fcntl(ends[1], F_SETPIPE_SZ, 4096), '.');
    TROUPE_ASSERT(::write(ends[1], filling.data(), filling.size()) == std::ssize(filling));
    unread_pipe_ = ends[0];
    far_end = ends[1];
    posix_spawn_file_actions_adddup2(&actions, far_end, STDERR_FILENO);
  } else {
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, messages.c_str(), O_WRONLY | O_APPEND, 0);
  }
  Words words = wrapper;
  words.emplace_back(TROUPE_PROGRAM);
  words.insert(words.end(), arguments.begin(), arguments.end());
  // No test may reach the hub, or leave files outside its own folder.
  Words environment = environment_with(Flags{{"HF_HUB_OFFLINE", "1"},
                                             {"HF_HOME", scratch_ / "hub"},
                                             {"XDG_CACHE_HOME", scratch_ / "cache"},
                                             {"TMPDIR", scratch_.path()},
                                             {"TERM", "xterm"}} |
                                       variables);
  // The tests themselves may run under nohup.
  sigset_t hang_up;
  sigemptyset(&hang_up);
  sigaddset(&hang_up, SIGHUP);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigdefault(&attributes, &hang_up);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
  const int error = ::posix_spawn(&id_, words[0].c_str(), &actions, &attributes, pointers_to(words).data(),
                                  pointers_to(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (far_end >= 0) ::close(far_end);
  if (error != 0) throw RunError("cannot start {}", words[0]);
}

Running::~Running() {
  if (id_ != 0) {
    ::kill(id_, SIGKILL);
    ::waitpid(id_, nullptr, 0);
  }
  if (terminal_ >= 0) ::close(terminal_);
  if (unread_pipe_ >= 0) ::close(unread_pipe_);
}

std::string Running::messages() {
  if (terminal_ < 0) return read_file(scratch_ / "messages");
  std::array<char, 4096> chunk{};
  for (ssize_t size = 0; (size = ::read(terminal_, chunk.data(), chunk.size())) > 0;)
    from_terminal_.append(chunk.data(), size);
  return from_terminal_;
}

std::string Running::await_message(std::string_view text) {
  if (!comes_true([&] { return messages().find(text) != std::string::npos; }))
    throw RunError("'{}' never came in: {}", text, messages());
  return messages();
}

pid_t Running::rank_process(int64_t rank) {
  const std::string lead = fmt::format("rank {} is process ", rank);
  const std::string text = await_message(lead);
  return std::stoi(text.substr(text.rfind(lead) + lead.size()));
}

std::vector<pid_t> Running::children() const {
  std::vector<pid_t> found;
  std::error_code ended;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ended)) {
    std::string line;
    if (!std::getline(std::ifstream(entry.path() / "stat"), line) || line.rfind(") ") == std::string::npos)
      continue;
    // TSan starts this to match a report against its suppressions.
    if (line.find("(llvm-symbolizer)") != std::string::npos) continue;
    // The state and the parent follow the name.
    if (std::stoi(line.substr(line.rfind(") ") + 4)) == id_) found.push_back(std::stoi(line));
  }
  return found;
}

bool Running::ends_within(std::chrono::milliseconds time) const {
  for (const auto deadline = std::chrono::steady_clock::now() + time;;
       std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    siginfo_t info{};
    ::waitid(P_PID, id_, &info, WEXITED | WNOHANG | WNOWAIT);
    if (info.si_pid != 0) return true;
    if (std::chrono::steady_clock::now() >= deadline) return false;
  }
}

Ended Running::wait() {
  int status = 0;
  // A terminal must be read meanwhile, or the program would block on it.
  while (::waitpid(id_, &status, terminal_ >= 0 ? WNOHANG : 0) == 0) {
    messages();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  id_ = 0;
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), read_file(scratch_ / "output"),
          messages()};
}

bool ends(pid_t process) {
  return comes_true([&] {
    // An orphan stays a zombie where nothing reaps it.
    std::string line;
    return !std::getline(std::ifstream(fmt::format("/proc/{}/stat", process)), line) ||
           line.at(line.rfind(')') + 2) == 'Z';
  });
}

std::vector<Json> logged(const std::filesystem::path& output_dir, const std::string& key) {
  std::vector<Json> entries = read_json_object(output_dir / "trainer_state.json").at("log_history");
  std::erase_if(entries, [&](const Json& entry) { return !entry.contains(key); });
  return entries;
}

Json timeless_log(const std::filesystem::path& output_dir) {
  Json log = read_json_object(output_dir / "trainer_state.json").at("log_history");
  for (Json& entry : log) {
    for (const char* key : {"elapsed_seconds", "eval_runtime", "train_runtime", "rank_memory"})
      entry.erase(key);
  }
  return log;
}

std::set<std::string> names_in(const std::filesystem::path& folder) {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) names.insert(entry.path().filename());
  return names;
}

Flags killed_at_rename(int64_t nth) {
  return {{"LD_PRELOAD", TROUPE_FILE_FAULTS}, {"FAULT_KILL_AT_RENAME", std::to_string(nth)}};
}

Flags disk_full_while(const std::filesystem::path& flag) {
  return {{"LD_PRELOAD", TROUPE_FILE_FAULTS}, {"FAULT_DISK_FULL_WHILE", flag}};
}

Flags flock_gives(int error) {
  return {{"LD_PRELOAD", TROUPE_FILE_FAULTS}, {"FAULT_FLOCK_ERRNO", std::to_string(error)}};
}

Flags loses_once(const std::filesystem::path& flag, const std::string& synced, const std::string& lost) {
  return {{"LD_PRELOAD", TROUPE_FILE_FAULTS},
          {"FAULT_LOSE_ONCE", flag},
          {"FAULT_LOSE_AFTER_SYNC_OF", synced},
          {"FAULT_LOSE", lost}};
}

Flags snapshots_held_while(const std::filesystem::path& flag, const std::filesystem::path& sign) {
  return {
      {"LD_PRELOAD", TROUPE_FILE_FAULTS}, {"FAULT_HOLD_SNAPSHOTS_WHILE", flag}, {"FAULT_HOLD_SIGN", sign}};
}

void fail_writes(pid_t process, bool failing) {
  rlimit limit{};
  ::getrlimit(RLIMIT_FSIZE, &limit);
  if (failing) limit.rlim_cur = 1;
  ::prlimit(process, RLIMIT_FSIZE, &limit, nullptr);
}

}  // namespace troupe::test
