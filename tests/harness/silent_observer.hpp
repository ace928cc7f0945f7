// An observer that ignores all that a job reports.
#pragma once

#include <spdlog/logger.h>

#include "job/job_observer.hpp"

namespace troupe::test {

class SilentObserver : public JobObserver {
 public:
  spdlog::logger& log() override { return log_; }

 private:
  spdlog::logger log_{"silent"};
};

}  // namespace troupe::test
