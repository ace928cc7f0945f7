// What the commands that take a job have in common.
#pragma once

#include <functional>

#include "job/job_observer.hpp"
#include "job/job_request.hpp"

namespace troupe {

struct JobArguments {
  std::string job_file;  // May be empty.
  GivenSettings flags;
  bool json = false;

  // Expanded, so that no file is read again: it may be a pipe.
  GivenSettings settings() const;
};

// Calls `work` with a console on standard error, and with a request that Ctrl-C stops and whose ranks are
// this program.
void on_console(const GivenSettings& given, const Environment& environment,
                const std::function<void(JobRequest&, JobObserver&)>& work);

}  // namespace troupe
