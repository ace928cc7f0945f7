#include "job/child_process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <system_error>

#include "core/error.hpp"

namespace troupe {
namespace {

// Leaves the child unreaped, so that its id cannot pass to another process while we may still signal it.
void watch(pid_t id, const ChildProcess::OnEnd& on_end) {
  siginfo_t info{};
  while (::waitid(P_PID, id, &info, WEXITED | WNOWAIT) != 0) {
    // The system reaps children itself if whoever started this process ignores SIGCHLD.
    if (errno != EINTR) return on_end(false, "ended");
  }
  if (info.si_code == CLD_EXITED)
    return on_end(info.si_status == 0, fmt::format("exited with status {}", info.si_status));
  const char* name = ::sigabbrev_np(info.si_status);
  const std::string signal =
      name != nullptr ? fmt::format("SIG{}", name) : fmt::format("signal {}", info.si_status);
  on_end(false, fmt::format("was killed by {}{}", signal,
                            info.si_status == SIGKILL ? ", perhaps for lack of memory" : ""));
}

std::vector<char*> null_terminated(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return pointers;
}

// Libraries open sockets that exec would leave open, and a child would then keep their connections alive.
void pass_only(const std::vector<int>& inherited, posix_spawn_file_actions_t& actions) {
  int highest = STDERR_FILENO;
  for (const int descriptor : inherited) {
    // Duplicating a descriptor onto itself keeps it open across exec.
    posix_spawn_file_actions_adddup2(&actions, descriptor, descriptor);
    highest = std::max(highest, descriptor);
  }
  for (int descriptor = STDERR_FILENO + 1; descriptor < highest; ++descriptor) {
    if (std::ranges::count(inherited, descriptor) == 0)
      posix_spawn_file_actions_addclose(&actions, descriptor);
  }
  posix_spawn_file_actions_addclosefrom_np(&actions, highest + 1);
}

void redirect(const ChildProcess::Detached& detached, posix_spawn_file_actions_t& actions) {
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_adddup2(&actions, detached.output, stream);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  if (!detached.folder.empty()) posix_spawn_file_actions_addchdir_np(&actions, detached.folder.c_str());
}

}  // namespace

ChildProcess::ChildProcess(std::vector<std::string> command, const Environment& environment,
                           const std::vector<int>& inherited, OnEnd on_end,
                           const std::optional<Detached>& detached)
    : is_detached_(detached.has_value()) {
  std::vector<std::string> variables = environment.entries();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (detached) redirect(*detached, actions);
  pass_only(inherited, actions);
  // A child would inherit the signals that this thread blocks.
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes,
                           detached ? POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSID : POSIX_SPAWN_SETSIGMASK);
  const int error = ::posix_spawn(&id_, command[0].c_str(), &actions, &attributes,
                                  null_terminated(command).data(), null_terminated(variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw RunError("cannot start {}: {}", command[0], std::generic_category().message(error));
  watcher_ = std::thread(watch, id_, std::move(on_end));
}

ChildProcess::~ChildProcess() {
  kill();
  watcher_.join();
  ::waitpid(id_, nullptr, 0);
}

void ChildProcess::kill() const { ::kill(is_detached_ ? -id_ : id_, SIGKILL); }

}  // namespace troupe
