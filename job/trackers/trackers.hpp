// Sends a job's log to everything that report_to names.
#pragma once

#include <memory>

#include "core/environment.hpp"
#include "job/trackers/tensorboard_log.hpp"

namespace troupe {

class TrackerFeed;

// `log` is used only within these calls, never from another thread.
class Trackers {
 public:
  // `lineage` is as Manifest has it. Throws InputError if TensorBoard's folder cannot be written; any other
  // tracker that cannot be used only warns.
  Trackers(const Settings& settings, const Environment& environment, const std::vector<std::string>& lineage,
           spdlog::logger& log);
  ~Trackers();

  // Comes before each attempt. The history must last until the next attempt, or until conclude().
  void take_up(const History& history);
  void follow(const History& history);

  // Waits a limited time for what is still unsent. The error is null if the job succeeded.
  void conclude(const std::exception_ptr& error);

 private:
  std::optional<TensorBoardLog> tensorboard_;
  std::vector<std::unique_ptr<TrackerFeed>> feeds_;
};

}  // namespace troupe
