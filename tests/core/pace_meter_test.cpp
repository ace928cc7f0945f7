#include "core/pace_meter.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

namespace troupe::test {
namespace {

// Takes paces until one has it. False after half a minute.
bool meter_comes_to_see(PaceMeter& meter, double Pace::*figure) {
  for (double seconds = 0; seconds < 30; std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
    const Pace pace = meter.take();
    if (pace.*figure > 0) return true;
    seconds += pace.seconds;
  }
  return false;
}

TEST(PaceMeter, SeesThatItsProcessRunsAndThatItIsStopped) {
  const pid_t child = ::fork();
  if (child == 0) {
    PaceMeter meter;
    ::_exit(meter_comes_to_see(meter, &Pace::seconds_running) &&
                    meter_comes_to_see(meter, &Pace::seconds_stopped)
                ? 0
                : 1);
  }
  int status = 0;
  while (::waitpid(child, &status, WNOHANG) == 0) {
    for (const int signal : {SIGSTOP, SIGCONT}) {
      ::kill(child, signal);
      std::this_thread::sleep_for(std::chrono::milliseconds(60));
    }
  }
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace troupe::test
