// `troupe train`
#pragma once

#include "actors/service/run_job.hpp"

namespace troupe {

struct TrainCommand {
  std::string job_file;  // May be empty.
  GivenSettings flags;
  bool json = false;
};

void run_command(const TrainCommand& command, const Environment& environment);

// Runs a job with its progress on standard error, and with this program as its ranks.
JobResult train_on_console(const GivenSettings& given, const Environment& environment);

}  // namespace troupe
