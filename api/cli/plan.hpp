// `troupe plan`
#pragma once

#include "api/cli/job_arguments.hpp"

namespace troupe {

struct PlanCommand : JobArguments {};

void run_command(const PlanCommand& command, const Environment& environment);

}  // namespace troupe
