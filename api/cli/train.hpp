// `troupe train`
#pragma once

#include "actors/supervisor/run_job.hpp"
#include "api/cli/job_arguments.hpp"

namespace troupe {

struct TrainCommand : JobArguments {};

void run_command(const TrainCommand& command, const Environment& environment);

// Runs a job with its progress on standard error, and with this program as its ranks. Only a job that
// has a launch is the user's own, and worth saving when it is interrupted.
JobResult train_on_console(const GivenSettings& given, const Environment& environment,
                           const std::optional<Launch>& launch = {});

}  // namespace troupe
