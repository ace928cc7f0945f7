// The collectives that a plan will make, for checking them and adding them up ahead of time.
#pragma once

#include <vector>

#include "model/plan/program.hpp"

namespace troupe {

// The call's views have the largest micro-batch's sizes, and no memory.
struct PlannedCall {
  GroupKind group = GroupKind::world;
  Collective call;
};

// In the order of their tickets.
std::vector<PlannedCall> planned_calls(const Tape& tape, const Plan& plan, const Sharding& sharding);

}  // namespace troupe
