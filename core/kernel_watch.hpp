// What each stream of one rank is running, so that a kernel that never ends can be named, and how long a
// sample of its kernels took.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/pace.hpp"

namespace troupe {

struct RunningKernel {
  std::string what;  // "attention on the compute stream"
  double seconds = 0;
};

// Any thread may use it.
class KernelWatch {
 public:
  // A CPU stream knows that its kernel runs until it ends. A GPU's kernels are only polled, and time counts
  // only while a poll sees the kernel running.
  enum class Knowledge { until_ended, seen_now };

  // `number` tells the stream's kernels apart.
  void note_running(const std::string& stream, int64_t number, std::string_view name, Knowledge knowledge);
  void note_ended(const std::string& stream);

  // Call it once in each beat of a Metronome, which is its clock. Returns the longest-running kernel.
  std::optional<RunningKernel> beat();

  // Whether to time the kernel that is about to be launched. Only a few in each beat are chosen.
  bool picks_for_timing();
  void note_time(const KernelTime& time);
  // Those noted since the last call.
  std::vector<KernelTime> take_times();

 private:
  struct Entry {
    int64_t number = -1;
    std::string name;
    std::optional<Knowledge> knowledge;
    int64_t beats = 0;
  };

  std::mutex mutex_;
  std::map<std::string, Entry> streams_;
  std::vector<KernelTime> times_;

  // The launches since the last beat, those of them that were picked, and one in how many is.
  std::atomic<int64_t> launches_ = 0;
  std::atomic<int64_t> picked_ = 0;
  std::atomic<int64_t> stride_ = 1;
};

}  // namespace troupe
