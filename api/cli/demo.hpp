// `troupe demo`
#pragma once

#include <string>

#include "core/environment.hpp"

namespace troupe {

struct DemoCommand {
  std::string output_dir;  // If empty, the model is not kept.
  bool overwrite_output_dir = false;
  bool json = false;
};

// Throws RunError if the model did not learn the task.
void run_command(const DemoCommand& command, const Environment& environment);

}  // namespace troupe
