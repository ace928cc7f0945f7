// `troupe train`
#pragma once

#include "actors/service/run_job.hpp"
#include "api/cli/job_arguments.hpp"

namespace troupe {

struct TrainCommand : JobArguments {};

void run_command(const TrainCommand& command, const Environment& environment);

// Runs a job with its progress on standard error, and with this program as its ranks.
JobResult train_on_console(const GivenSettings& given, const Environment& environment,
                           const Launch& launch = {});

}  // namespace troupe
