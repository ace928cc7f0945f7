// Shows a job on standard error: log lines, and below them a progress bar if that is a terminal.
#pragma once

#include <chrono>
#include <memory>

#include "core/environment.hpp"
#include "job/job_observer.hpp"

namespace troupe {

// "42s", "3m 07s", "2h 05m"
std::string duration_text(double seconds);

class Console final : public JobObserver {
 public:
  explicit Console(const Environment& environment, const std::string& log_level = "info",
                   bool allow_bar = true);
  ~Console() override;

  spdlog::logger& log() override { return *log_; }

  void on_transfer(const std::string& what, int64_t bytes_done, int64_t bytes_total) override;
  void on_start(const StepSchedule& schedule, int64_t steps_done) override;
  void on_step(const control::StepDone& step) override;
  void on_logged(const LoggedStep& entry) override;
  void on_evaluation(const control::EvaluationDone& evaluation) override;

 private:
  class Sink;

  double seconds_left() const;
  bool is_due(std::chrono::milliseconds interval);

  std::shared_ptr<Sink> sink_;
  std::unique_ptr<spdlog::logger> log_;
  std::chrono::steady_clock::time_point last_shown_;
  std::string transfer_;
  int64_t steps_ = 0;
  int64_t steps_done_ = 0;
  int64_t first_step_ = 1;
  // Moving averages over recent steps.
  double step_seconds_ = 0;
  double step_tokens_ = 0;
};

}  // namespace troupe
