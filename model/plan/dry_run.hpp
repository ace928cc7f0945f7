// Checks a plan by playing its lanes against each other, without a device.
#pragma once

#include <optional>
#include <string>

#include "model/plan/plan.hpp"

namespace troupe {

// Says what is wrong if the lanes cannot all finish with collectives enqueued in ticket order, or if a buffer
// is reused while in use or lent with the wrong contents, or if a unit is used while the optimizer has it.
std::optional<std::string> find_flaw(const Plan& plan);

// Returns the plan, or throws RunError if find_flaw() finds a flaw.
Plan checked(Plan plan);

}  // namespace troupe
