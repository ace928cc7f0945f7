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

struct JobRequest {
  GivenSettings settings;
  Environment environment;
  std::filesystem::path worker_program;  // Has the commands that only a supervisor runs.
  std::stop_token stop;
  Launch launch;
  bool saves_when_stopped = false;
  std::stop_token cancel;   // It ends the job without saving, also after `stop`. Request both.
  bool only_plans = false;  // It may then be for GPUs that this host lacks.

  // For verifying: a model cut short, and a folder for GradientDump.
  std::optional<int64_t> layers;
  std::filesystem::path gradient_folder;

  // For a service, whose own process a job's data must not exhaust.
  bool reads_in_child = false;
  // If the job has run before: its lineage, as Manifest has it. Any other run's checkpoint then refuses it.
  std::vector<std::string> lineage;

  // Descriptors that every rank holds until it ends, such as a lock's.
  std::vector<int> held_by_ranks;

  // For an app: where its rows come from in the place of dataset_name, and its own program if that has hooks.
  RowFeed* feed = nullptr;
  std::filesystem::path rank_program;
};

// The job ended early because that was requested.
struct JobStopped : std::exception {
  const char* what() const noexcept override { return "the job was stopped"; }
};

}  // namespace troupe
