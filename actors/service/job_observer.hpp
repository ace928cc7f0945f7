// What whoever started a job hears of it. Calls come one at a time, from any thread.
#pragma once

#include <string>

#include "comm/control.hpp"
#include "config/timetable.hpp"

namespace spdlog {
class logger;
}

namespace troupe {

// An entry of trainer_state.json's log.
struct LoggedStep {
  control::StepDone last;  // The latest step that the entry covers.
  double loss = 0;         // The mean over the steps since the entry before.
  double tokens_per_second = 0;
};

class JobObserver {
 public:
  virtual ~JobObserver() = default;

  virtual spdlog::logger& log() = 0;

  // Downloading or reading, with the last call at done == total.
  virtual void on_transfer(const std::string& what, int64_t bytes_done, int64_t bytes_total) = 0;

  virtual void on_start(const Timetable& timetable, int64_t steps_done) = 0;
  virtual void on_step(const control::StepDone& step) = 0;
  virtual void on_logged(const LoggedStep& entry) = 0;
  virtual void on_evaluation(const control::EvaluationDone& evaluation) = 0;
};

}  // namespace troupe
