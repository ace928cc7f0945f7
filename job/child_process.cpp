#include "job/child_process.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <system_error>

#include "core/error.hpp"

namespace troupe {
namespace {

std::string name_of_signal(int signal) {
  constexpr std::pair<int, const char*> names[] = {
      {SIGABRT, "ABRT"}, {SIGALRM, "ALRM"}, {SIGBUS, "BUS"},   {SIGFPE, "FPE"},   {SIGHUP, "HUP"},
      {SIGILL, "ILL"},   {SIGINT, "INT"},   {SIGKILL, "KILL"}, {SIGPIPE, "PIPE"}, {SIGQUIT, "QUIT"},
      {SIGSEGV, "SEGV"}, {SIGSYS, "SYS"},   {SIGTERM, "TERM"}, {SIGTRAP, "TRAP"}, {SIGUSR1, "USR1"},
      {SIGUSR2, "USR2"}, {SIGXCPU, "XCPU"}, {SIGXFSZ, "XFSZ"}};
  for (const auto& [number, name] : names) {
    if (number == signal) return fmt::format("SIG{}", name);
  }
  return fmt::format("signal {}", signal);
}

// Leaves the child unreaped, so that its id cannot pass to another process while we may still signal it.
void watch(pid_t id, const ChildProcess::OnEnd& on_end) {
  siginfo_t info{};
  while (::waitid(P_PID, id, &info, WEXITED | WNOWAIT) != 0) {
    // The system reaps children itself if whoever started this process ignores SIGCHLD.
    if (errno != EINTR) return on_end(false, "ended");
  }
  if (info.si_code == CLD_EXITED)
    return on_end(info.si_status == 0, fmt::format("exited with status {}", info.si_status));
  on_end(false, fmt::format("was killed by {}{}", name_of_signal(info.si_status),
                            info.si_status == SIGKILL ? ", perhaps for lack of memory" : ""));
}

std::vector<char*> null_terminated(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return pointers;
}

// The posix_spawn of glibc 2.28 can neither change the folder nor close every other descriptor, so the child
// does that itself. Until exec it shares this process's memory, and may make only system calls.
struct Launch {
  char* const* words;
  char* const* variables;
  const std::vector<int>& inherited;
  const std::optional<ChildProcess::Detached>& detached;

  // Returns only if it fails, with errno set.
  void exec() const {
    if ((detached && !detach()) || !pass_only_inherited()) return;
    for (int signal = 1; signal < NSIG; ++signal) {
      struct sigaction action {};
      if (::sigaction(signal, nullptr, &action) == 0 && action.sa_handler != SIG_IGN)
        ::signal(signal, SIG_DFL);
    }
    sigset_t none;
    sigemptyset(&none);
    ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
    ::execve(words[0], words, variables);
  }

  bool detach() const {
    return ::setsid() >= 0 && ::dup2(detached->output, STDOUT_FILENO) >= 0 &&
           ::dup2(detached->output, STDERR_FILENO) >= 0 &&
           ::dup2(::open("/dev/null", O_RDONLY), STDIN_FILENO) >= 0 &&
           (detached->folder.empty() || ::chdir(detached->folder.c_str()) == 0);
  }

  // Libraries open sockets that exec would leave open, and a child would then keep their connections alive.
  bool pass_only_inherited() const {
    const int folder = ::open("/proc/self/fd", O_RDONLY | O_DIRECTORY);
    if (folder < 0) return false;
    alignas(dirent64) char entries[4096];
    for (long size = 0; (size = ::syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0;) {
      for (const char* next = entries; next < entries + size;) {
        const auto* entry = reinterpret_cast<const dirent64*>(next);
        next += entry->d_reclen;
        int descriptor = 0;
        std::from_chars(entry->d_name, next, descriptor);
        if (descriptor > STDERR_FILENO) ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
      }
    }
    return std::ranges::all_of(inherited,
                               [](int descriptor) { return ::fcntl(descriptor, F_SETFD, 0) == 0; });
  }
};

// Apart, so that the child overwrites none of the caller's variables. It writes errno to `failure`.
[[gnu::noinline]] pid_t fork_and_exec(const Launch& launch, int failure) {
  // NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork,bugprone-unsafe-functions)
  const pid_t id = ::vfork();
  if (id != 0) return id;
  launch.exec();
  ::_exit(::write(failure, &errno, sizeof errno) > 0 ? 127 : 126);
  // NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork,bugprone-unsafe-functions)
}

// Returns 0 or an errno, as posix_spawn does.
int spawn(pid_t& id, const Launch& launch) {
  std::array<int, 2> failure{};
  if (::pipe2(failure.data(), O_CLOEXEC) != 0) return errno;
  // No handler of this process's may run in the child.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  id = fork_and_exec(launch, failure[1]);
  int error = id < 0 ? errno : 0;
  ::close(failure[1]);
  if (::read(failure[0], &error, sizeof error) > 0) ::waitpid(id, nullptr, 0);
  ::close(failure[0]);
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return error;
}

}  // namespace

ChildProcess::ChildProcess(std::vector<std::string> command, const Environment& environment,
                           const std::vector<int>& inherited, OnEnd on_end,
                           const std::optional<Detached>& detached)
    : is_detached_(detached.has_value()) {
  std::vector<std::string> variables = environment.entries();
  const int error =
      spawn(id_, {null_terminated(command).data(), null_terminated(variables).data(), inherited, detached});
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
