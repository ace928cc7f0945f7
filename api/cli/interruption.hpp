// Turns the first of the stop signals into a request to stop, so that a job can save. A second Ctrl-C or
// SIGTERM ends the process at once.
#pragma once

#include <atomic>
#include <csignal>
#include <exception>
#include <stop_token>
#include <thread>

namespace troupe {

struct Signalled : std::exception {
  explicit Signalled(int number) : signal(number) {}
  int signal;
};

// It must be made before any thread that does not block signals itself, since it blocks the signals in that
// one and its heirs.
class Interruption {
 public:
  Interruption();
  ~Interruption();

  std::stop_token token() const { return source_.get_token(); }

  // Throws Signalled if a signal has come.
  void check() const;

 private:
  void watch();

  sigset_t signals_{};
  sigset_t earlier_mask_{};
  std::stop_source source_;
  std::atomic<int> signal_ = 0;
  std::atomic<bool> closing_ = false;
  std::thread watcher_;
};

}  // namespace troupe
