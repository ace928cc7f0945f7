// The messages between the pass scheduler and the supervisor of the base's ranks. TenantOrder::window bounds
// those on their way.
#pragma once

#include <mutex>

#include "actors/protocol.hpp"
#include "actors/steps/work.hpp"

namespace troupe::steps {

// Supervisor -> scheduler. Each loss ends an attempt, and the attempt's results come before it.
struct RanksReady {
  int64_t attempt = 0;
};
struct RanksLost {};
struct RankAnswered {
  int64_t rank = 0;
  control::TenantResult result;
};

// Scheduler -> itself
struct LingeringOver {
  int64_t next_order = 0;
};

// Scheduler -> supervisor
struct OrderForRanks {
  int64_t attempt = 0;
  std::string frame;
};

using PassSchedulerAddress = Address<Work, RanksReady, RanksLost, RankAnswered, LingeringOver>;
using BaseSupervisorAddress =
    Address<troupe::message::Start, troupe::message::RankSaid, troupe::message::RankEnded,
            troupe::message::Beat, troupe::message::GraceOver, OrderForRanks>;

// What both tell the desk. Any thread may use it.
class RanksBoard {
 public:
  template <class Change>
  void change(const Change& change) {
    const std::lock_guard lock(mutex_);
    change(info_);
  }

  reply::RanksInfo read() const {
    const std::lock_guard lock(mutex_);
    return info_;
  }

 private:
  mutable std::mutex mutex_;
  reply::RanksInfo info_{"loading"};
};

}  // namespace troupe::steps
