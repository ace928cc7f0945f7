// One stream's unfinished kernels, from which a KernelWatch learns what the GPU is running.
//
// A GPU shows its progress only at events, so kernels are known in runs from one event to the next.
#pragma once

#include <chrono>
#include <deque>

#include "core/cuda/event.hpp"
#include "core/kernel_watch.hpp"

namespace troupe::cuda {

// The stream's thread writes it, and the poller's reads it.
class KernelLog {
 public:
  KernelLog(std::string stream, KernelWatch& watch) : stream_(std::move(stream)), watch_(watch) {}

  // In the stream's order. A name must be a literal.
  void add_kernel(const char* name) { open_.names.push_back(name); }
  void add_wait(std::shared_ptr<Event> event) { open_.awaited.push_back(std::move(event)); }
  // Returns whether poll() has to be started again.
  bool add_event(std::shared_ptr<Event> event);

  // Returns whether any run is left.
  bool poll();

 private:
  using Clock = std::chrono::steady_clock;

  struct Run {
    std::vector<const char*> names;
    std::vector<std::shared_ptr<Event>> awaited;
    std::shared_ptr<Event> end;
  };

  const std::string stream_;
  KernelWatch& watch_;
  Run open_;

  std::mutex mutex_;
  std::vector<Run> arrived_;
  bool polled_ = false;

  // Only poll() touches these.
  std::deque<Run> pending_;
  Clock::time_point next_look_;
};

}  // namespace troupe::cuda
