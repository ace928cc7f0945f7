// Sends a job's log to everything that report_to names.
#pragma once

#include "core/environment.hpp"
#include "job/output/tensorboard_log.hpp"

namespace troupe {

class Trackers {
 public:
  // `lineage` is as Manifest has it. Throws InputError.
  Trackers(const Settings& settings, const Environment& /*environment*/,
           const std::vector<std::string>& /*lineage*/, spdlog::logger& log) {
    if (TensorBoardLog::is_wanted(settings)) tensorboard_.emplace(settings, log);
  }

  // Comes before each attempt.
  void take_up(const History& history) {
    if (tensorboard_) tensorboard_->take_up(history);
  }
  void follow(const History& history) {
    if (tensorboard_) tensorboard_->follow(history);
  }

  // The error is null if the job succeeded.
  void conclude(const std::exception_ptr& /*error*/) {}

 private:
  std::optional<TensorBoardLog> tensorboard_;
};

}  // namespace troupe
