// Turns pairs of timed events into spans on the host's steady clock.
#pragma once

#include <map>

#include "core/cuda/event.hpp"
#include "core/trace.hpp"

namespace troupe::cuda {

// Once it is built, only the poller's thread uses it.
class Tracer {
 public:
  struct Interval {
    const char* name;
    std::shared_ptr<Event> begin;
    std::shared_ptr<Event> end;
    int64_t enqueued_at;  // The host's time just before `begin` was recorded.
    int64_t enqueueing;
    WorkSize size;
  };

  // Waits for `anchor`, a timed event on an idle stream.
  Tracer(Trace& trace, std::shared_ptr<Event> anchor);

  // Both events have fired.
  void add(const Interval& interval);

 private:
  std::optional<int64_t> time_of(const Event& event) const;

  Trace& trace_;
  std::shared_ptr<Event> anchor_;  // An event whose time on the host's clock is known.
  int64_t anchor_time_ = 0;
  std::map<std::string, int64_t> track_ends_;
};

}  // namespace troupe::cuda
