// Tells an app of its job, through the callbacks that it gave.
#pragma once

#include <spdlog/logger.h>

#include <troupe/job.hpp>

#include "job/job_observer.hpp"

namespace troupe {

class AppObserver final : public JobObserver {
 public:
  AppObserver(const JobOptions& options, const std::string& log_level);

  int64_t steps_done() const { return steps_done_; }
  void tell(const JobUpdate& update) const;

  spdlog::logger& log() override { return log_; }
  bool has_console() const override { return false; }
  void on_transfer(const std::string& what, int64_t bytes_done, int64_t bytes_total) override;
  void on_start(const StepSchedule& schedule, int64_t steps_done) override;
  void on_rows_wanted(Range rows) override;
  void on_step(const control::StepDone& step) override;
  void on_logged(const LoggedStep& entry) override;
  void on_evaluation(const control::EvaluationDone& evaluation) override;

 private:
  const std::function<void(const JobUpdate&)> on_event_;
  spdlog::logger log_;
  int64_t steps_done_ = 0;
};

}  // namespace troupe
