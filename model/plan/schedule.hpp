// The pass that turns a tape into lanes: it adds the loans, the ZeRO traffic, the update and the tickets.
#pragma once

#include "model/plan/plan.hpp"
#include "model/plan/sharding.hpp"
#include "model/plan/tape.hpp"

namespace troupe {

// Moves each collective up to just after the task that it depends on, so that the tasks it passes overlap it.
void hoist_exchanges(Tape& tape);

// The plan of one micro-batch. Its compute lane is the same whatever the ending.
Plan schedule(const Tape& tape, const Sharding& sharding, Ending ending);

// The plan of a round that runs no micro-batch.
Plan schedule_ending_alone(const Tape& tape, const Sharding& sharding, Ending ending);

}  // namespace troupe
