// What a supervisor is asked to do.
#pragma once

#include <filesystem>
#include <stop_token>
#include <vector>

#include "config/launch.hpp"
#include "config/settings.hpp"
#include "core/environment.hpp"

namespace troupe {

class RowFeed;

// To evaluate or predict, a job reads only eval_dataset_name, and saves nothing.
enum class JobTask { train, evaluate, predict };

struct JobRequest {
  GivenSettings settings;
  Environment environment;
  std::filesystem::path worker_program;  // Has the commands that only a supervisor runs.
  std::stop_token stop;
  Launch launch;
  bool saves_when_stopped = false;
  std::stop_token cancel;  // Ends the job without saving, even after `stop`. Request `stop` with it.
  JobTask task = JobTask::train;
  int64_t max_new_tokens = 0;  // For each row that a language model predicts.
  bool only_plans = false;     // A job that is only planned may be for GPUs that this host lacks.

  // For `troupe verify`: the number of layers to cut the model to, and a folder for GradientDump.
  std::optional<int64_t> layers;
  std::filesystem::path gradient_folder;

  // Reads the data in a child process, so that a job's data cannot exhaust a service's memory.
  bool reads_in_child = false;
  // The job's Manifest::lineage, if it has run before. Another run's checkpoint then gets the job refused.
  std::vector<std::string> lineage;

  // Descriptors that every rank holds until it ends, such as a lock's.
  std::vector<int> held_by_ranks;

  // For an app: the feed that replaces dataset_name, and the app's own program if the ranks run its hooks.
  RowFeed* feed = nullptr;
  std::filesystem::path rank_program;
};

// The job ended early because that was requested.
struct JobStopped : std::exception {
  const char* what() const noexcept override { return "the job was stopped"; }
};

}  // namespace troupe
