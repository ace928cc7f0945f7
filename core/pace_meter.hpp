// Measures how much of the time this process could work: it may be stopped, or have to wait for a core.
#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <string>
#include <thread>

#include "core/pace.hpp"

namespace troupe {

class PaceMeter {
 public:
  PaceMeter();

  // Of the time since the last call, and without kernels. One thread at a time may call it.
  Pace take();

 private:
  using Clock = std::chrono::steady_clock;

  // Since the thread began.
  struct ThreadTimes {
    std::chrono::nanoseconds running{0};
    std::chrono::nanoseconds queued{0};
  };

  static ThreadTimes times_in(const std::string& thread_folder);
  void probe(const std::stop_token& stop);

  Clock::time_point last_ = Clock::now();
  std::map<std::string, ThreadTimes> threads_;  // By folder in /proc, as they were then.
  std::atomic<int64_t> probes_missed_ = 0;
  std::jthread prober_;
};

}  // namespace troupe
