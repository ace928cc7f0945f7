// What each stream of one rank is running, so that a kernel that never ends can be named.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>

namespace troupe {

struct RunningKernel {
  std::string what;  // "attention on the compute stream"
  double seconds = 0;
};

// Any thread may use it.
class KernelWatch {
 public:
  // A stream that runs its own kernels knows that one goes on until it ends. A GPU's are only seen now and
  // then, and time without a sighting does not count.
  enum class Knowledge { until_ended, seen_now };

  // `number` tells the stream's kernels apart.
  void note_running(const std::string& stream, int64_t number, std::string_view name, Knowledge knowledge);
  void note_ended(const std::string& stream);

  // To be called once in each beat of a Metronome, by which it measures time. Gives the longest-running.
  std::optional<RunningKernel> beat();

 private:
  struct Entry {
    int64_t number = -1;
    std::string name;
    std::optional<Knowledge> knowledge;
    int64_t beats = 0;
  };

  std::mutex mutex_;
  std::map<std::string, Entry> streams_;
};

}  // namespace troupe
