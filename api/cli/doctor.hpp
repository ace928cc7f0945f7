// `troupe doctor`
#pragma once

#include "core/environment.hpp"

namespace troupe {

struct DoctorCommand {
  bool json = false;
};

// A machine without GPUs is a finding, not a failure. Throws RunError only if there are GPUs and a small
// job fails on them.
void run_command(const DoctorCommand& command, const Environment& environment);

}  // namespace troupe
