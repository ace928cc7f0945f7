// How far a rank has come in loading and saving, by which the watchdog tells a slow disk from a stuck one.
#pragma once

#include <atomic>
#include <cstdint>

namespace troupe {

// Any thread may use it.
struct StateProgress {
  // Lasts for one load or save.
  class Scope {
   public:
    explicit Scope(StateProgress& progress) : progress_(progress) { ++progress_.under_way; }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { --progress_.under_way; }

   private:
    StateProgress& progress_;
  };

  std::atomic<int> under_way = 0;
  std::atomic<int64_t> pieces = 0;
};

}  // namespace troupe
