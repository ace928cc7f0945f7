// Copies a job's log into a TensorBoard event file, under transformers' tags.
#pragma once

#include "io/tensorboard/event_file.hpp"
#include "job/output/history.hpp"

namespace troupe {

// Once the file is open, a failure to write only warns.
class TensorBoardLog {
 public:
  // `run_id` stays the same when the run is resumed. Throws InputError if the folder cannot be written.
  TensorBoardLog(const Settings& settings, const std::string& run_id, spdlog::logger& log);

  // Called at the start of each attempt. Withdraws the steps that will be run again.
  void take_up(const History& history);

  // Adds the entries that are new.
  void follow(const History& history);

 private:
  spdlog::logger& log_;
  std::optional<EventFile> file_;
  bool has_earlier_steps_ = false;  // The folder holds steps of an earlier attempt or job.
  size_t entries_seen_ = 0;
  bool has_warned_ = false;
};

}  // namespace troupe
