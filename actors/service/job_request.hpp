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

  // For verifying: a model cut short, and a folder for GradientDump.
  std::optional<int64_t> layers;
  std::filesystem::path gradient_folder;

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
