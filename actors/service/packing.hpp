// Which jobs get the slots.
//
// Waiting jobs start strictly by priority and then by arrival. None overtakes one that does not fit yet, so a
// large job never starves behind small ones. The first that does not fit pre-empts jobs of lower priority, if
// that makes room for it.
#pragma once

#include <cstdint>
#include <vector>

namespace troupe::service {

struct Claim {
  enum class Phase { waiting, running, leaving };

  int64_t job_id = 0;  // Grows with arrival.
  int64_t priority = 0;
  int64_t slots = 1;
  Phase phase = Phase::waiting;
};

struct Moves {
  std::vector<int64_t> start;  // In order.
  std::vector<int64_t> preempt;
  int64_t first_waiting = 0;  // The job at the front of the queue after the starts, or 0.
  int64_t free = 0;           // The slots that it finds.
};

Moves pack(int64_t slots, std::vector<Claim> claims);

}  // namespace troupe::service
