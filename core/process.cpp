#include "core/process.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "core/error.hpp"

namespace troupe {

void harden_process() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // If whoever started us ignores it, the system would reap our children before we saw how they ended.
  std::signal(SIGCHLD, SIG_DFL);

  rlimit files{};
  if (::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
  // open() returns the lowest free descriptor.
  for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; ++descriptor) {
    if (::fcntl(descriptor, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
  }
}

void tie_to_supervisor(pid_t supervisor) {
  for (const int signal : stop_signals) std::signal(signal, SIG_IGN);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  // It may have ended before that took effect.
  if (::getppid() != supervisor) throw RunError("the supervisor, process {}, is gone", supervisor);
}

}  // namespace troupe
