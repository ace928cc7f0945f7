// How fast a rank works, apart from how much work it has and how long it waits for its peers.
#pragma once

#include <cstdint>
#include <vector>

namespace troupe {

// One call of a kernel, timed on its device.
struct KernelTime {
  uint32_t kind = 0;  // Calls of one kind differ only in their number of tokens.
  float work = 0;     // In proportion to the tokens.
  float seconds = 0;
};

// Of one stretch of time.
struct Pace {
  double seconds = 0;
  double seconds_stopped = 0;  // For which the whole process stood still.
  // Summed over the process's threads: on a core, and ready to run but waiting for one.
  double seconds_running = 0;
  double seconds_queued = 0;
  std::vector<KernelTime> kernels;  // A sample.
};

}  // namespace troupe
