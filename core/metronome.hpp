// A thread that calls a function at a steady pace.
//
// Time limits that are counted in beats do not run while the process is suspended.
#pragma once

#include <chrono>
#include <functional>
#include <thread>

namespace troupe {

class Metronome {
 public:
  static constexpr std::chrono::milliseconds interval{500};

  // The first call comes after one interval, and none after destruction. It must not throw.
  explicit Metronome(std::function<void()> beat);

  static double seconds_in(int64_t beats) { return std::chrono::duration<double>(beats * interval).count(); }

 private:
  std::jthread thread_;
};

}  // namespace troupe
