// The pass that turns a tape into lanes: it adds the loans, the ZeRO traffic, the update and the tickets.
#pragma once

#include "model/plan/plan.hpp"
#include "model/plan/sharding.hpp"
#include "model/plan/tape.hpp"

namespace troupe {

// Moves each collective up to just after the task that it depends on, so that the tasks it passes overlap it.
void hoist_exchanges(Tape& tape);

// An update on the host is over only when the host says so, and a lane that waits for its last unit can lend
// nothing meanwhile. So the pass after it may take the units back instead, each just before it is needed.
struct UpdateOverlap {
  bool reclaims_earlier = false;  // The plan takes back the units of the update before it.
  bool leaves_own = false;        // It leaves those of its own update to a later plan.

  auto operator<=>(const UpdateOverlap&) const = default;
};

// The plan of one micro-batch. But for its tickets, its compute lane is the same whatever the ending and the
// overlap, and so are its buffers.
Plan schedule(const Tape& tape, const Sharding& sharding, Ending ending, UpdateOverlap overlap = {});

// For a tape that holds its weights, the plan of a pass that follows another of its passes, and so gathers
// none.
Plan schedule_with_held_weights(const Tape& tape, const Sharding& sharding);

// The plan of a round that runs no micro-batch.
Plan schedule_ending_alone(const Tape& tape, const Sharding& sharding, Ending ending,
                           UpdateOverlap overlap = {});

}  // namespace troupe
