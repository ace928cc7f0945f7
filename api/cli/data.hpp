// `troupe data`
#pragma once

#include "api/cli/job_arguments.hpp"

namespace troupe {

struct DataCommand : JobArguments {
  std::string rows = "3";  // How many to show, or "all".
};

void run_command(const DataCommand& command, const Environment& environment);

}  // namespace troupe
