// Which jobs get the slots. docs/service.md#scheduling has the rules as users see them.
//
// Every running job keeps its fewest slots, and the rest are dealt out afresh: by priority, within a priority
// to the client that has the fewest so far, and within a client in its own order. An elastic job is dealt one
// slot at a time, and a waiting job its fewest at once. A waiting job that does not fit pre-empts less urgent
// ones if that makes room, and otherwise no job starts after it.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace troupe::service {

struct Claim {
  enum class Phase { waiting, running, leaving };

  int64_t job_id = 0;  // Grows with arrival.
  std::string client;
  int64_t priority = 0;      // Among all clients' jobs.
  int64_t own_priority = 0;  // Among the client's. Its order never contradicts that of `priority`.
  int64_t fewest = 1;
  int64_t most = 1;
  int64_t quota = INT64_MAX;  // For the client's jobs together.
  Phase phase = Phase::waiting;
  int64_t slots = 0;      // What it was last given.
  int64_t releasing = 0;  // Slots that it has been told to give up, and may still use.
};

// What one packing remembers for the next.
struct Turns {
  int64_t count = 0;                      // A client has a turn when a job of its own is given room.
  std::map<std::string, int64_t> latest;  // By client.
  std::set<int64_t> promised;             // Waiting jobs that have room, once others have let go of it.

  // A job for which slots stand idle. Each other client of its priority may overtake it once.
  int64_t reserved_for = 0;
  int64_t reserved_at = 0;

  bool operator==(const Turns&) const = default;
};

struct Share {
  int64_t job_id = 0;
  int64_t slots = 0;

  bool operator==(const Share&) const = default;
};

struct Moves {
  std::vector<int64_t> preempt;
  std::vector<Share> shrink;
  std::vector<Share> start;  // In order. These and `grow` fit in slots that are free now.
  std::vector<Share> grow;
  int64_t first_waiting = 0;       // The job that holds up the queue, or 0.
  int64_t free = 0;                // The slots that it finds. Negative while the service shrinks.
  std::set<std::string> at_quota;  // Clients whose next job would exceed their quota.
  Turns turns;
};

// A waiting job that needs more than `slots`, or than its quota, is passed over.
Moves pack(int64_t slots, std::vector<Claim> claims, Turns turns);

}  // namespace troupe::service
