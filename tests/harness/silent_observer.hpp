// An observer that ignores all that a job reports.
#pragma once

#include <spdlog/logger.h>

#include "job/job_observer.hpp"

namespace troupe::test {

class SilentObserver : public JobObserver {
 public:
  spdlog::logger& log() override { return log_; }
  void on_transfer(const std::string& /*what*/, int64_t /*done*/, int64_t /*total*/) override {}
  void on_start(const StepSchedule& /*schedule*/, int64_t /*steps_done*/) override {}
  void on_step(const control::StepDone& /*step*/) override {}
  void on_logged(const LoggedStep& /*entry*/) override {}
  void on_evaluation(const control::EvaluationDone& /*evaluation*/) override {}

 private:
  spdlog::logger log_{"silent"};
};

}  // namespace troupe::test
