#include "core/pace_meter.hpp"

#include <pthread.h>

#include <condition_variable>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <utility>

namespace troupe {
namespace {

// No round number, with which a duty cycle could fall into step.
constexpr std::chrono::microseconds probe_interval{23'700};
constexpr std::chrono::milliseconds usual_lateness{1};

double in_seconds(std::chrono::nanoseconds time) { return std::chrono::duration<double>(time).count(); }

}  // namespace

PaceMeter::PaceMeter() : prober_([this](const std::stop_token& stop) { probe(stop); }) {}

// Zeros for a thread that has just ended.
PaceMeter::ThreadTimes PaceMeter::times_in(const std::string& thread_folder) {
  int64_t running = 0;
  int64_t queued = 0;
  std::ifstream(thread_folder + "/schedstat") >> running >> queued;
  return {std::chrono::nanoseconds(running), std::chrono::nanoseconds(queued)};
}

// The system keeps no account of the time for which a process is stopped. So a thread asks to be woken at
// fixed times, and counts those at which it was neither running nor waiting for a core.
void PaceMeter::probe(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "pace meter");
  const auto time_queued = [] { return times_in("/proc/thread-self").queued; };
  std::mutex mutex;
  std::condition_variable_any never;
  std::unique_lock lock(mutex);
  std::chrono::nanoseconds queued = time_queued();
  for (Clock::time_point due = Clock::now() + probe_interval;
       !never.wait_until(lock, stop, due, [&] { return stop.stop_requested(); });) {
    const Clock::duration late = Clock::now() - due;
    const std::chrono::nanoseconds before = std::exchange(queued, time_queued());
    const Clock::duration unexplained = late - (queued - before) - usual_lateness;
    if (unexplained > Clock::duration::zero()) probes_missed_ += 1 + unexplained / probe_interval;
    due += (1 + late / probe_interval) * probe_interval;
  }
}

Pace PaceMeter::take() {
  const Clock::time_point now = Clock::now();
  Pace pace{in_seconds(now - std::exchange(last_, now)),
            in_seconds(probes_missed_.exchange(0) * probe_interval)};
  std::map<std::string, ThreadTimes> threads;
  std::error_code unreadable;
  for (std::filesystem::directory_iterator folder("/proc/self/task", unreadable), end; folder != end;
       folder.increment(unreadable)) {
    const ThreadTimes times = threads[folder->path()] = times_in(folder->path());
    const ThreadTimes before = threads_[folder->path()];
    if (times.running < before.running) continue;
    pace.seconds_running += in_seconds(times.running - before.running);
    pace.seconds_queued += in_seconds(times.queued - before.queued);
  }
  threads_ = std::move(threads);
  return pace;
}

}  // namespace troupe
