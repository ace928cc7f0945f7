// `troupe verify`
#pragma once

#include "actors/supervisor/verify_job.hpp"
#include "api/cli/job_arguments.hpp"

namespace troupe {

struct VerifyCommand : JobArguments {
  VerifyOptions options;
};

// Throws RunError, naming the first tensor, if the two runs differ.
void run_command(const VerifyCommand& command, const Environment& environment);

}  // namespace troupe
