// What a supervisor is asked to do.
#pragma once

#include <filesystem>
#include <span>
#include <stop_token>
#include <vector>

#include "config/launch.hpp"
#include "config/settings.hpp"
#include "core/environment.hpp"
#include "core/error.hpp"
#include "job/rewards/reward_source.hpp"

namespace troupe {

class RowFeed;

namespace control {
struct Generation;
}

// To evaluate or predict, a job reads only eval_dataset_name, and saves nothing.
enum class JobTask { train, evaluate, predict };

struct JobRequest {
  GivenSettings settings;
  Environment environment;
  std::filesystem::path worker_program;  // Has the commands that only a supervisor runs.
  std::stop_token stop;
  Launch launch;
  // For an elastic job: the ranks that this machine has room for, if not its share of num_processes.
  std::optional<int64_t> room;
  bool saves_when_stopped = false;
  std::stop_token cancel;  // Ends the job without saving, even after `stop`. Request `stop` with it.
  JobTask task = JobTask::train;
  // Hears a language model's predictions as they grow, by row. The last call for a row says that it is whole.
  std::function<void(int64_t row, std::span<const int32_t> new_ids, bool is_whole)> on_tokens;
  std::optional<std::vector<int32_t>> stop_ids;  // For those predictions, if not the model's own.
  bool only_plans = false;  // A job that is only planned may be for GPUs that this host lacks.

  // For `troupe verify`: the number of layers to cut the model to, and a folder for GradientDump.
  std::optional<int64_t> layers;
  std::filesystem::path gradient_folder;
  // GRPO trains on the generations that this holds, and adds those that it samples.
  std::vector<control::Generation>* generations = nullptr;

  // Reads the data in a child process, so that a job's data cannot exhaust a service's memory.
  bool reads_in_child = false;
  // The job's Manifest::lineage, if it has run before. Another run's checkpoint then gets the job refused.
  std::vector<std::string> lineage;

  // Descriptors that every rank holds until it ends, such as a lock's.
  std::vector<int> held_by_ranks;

  // For an app: the feed that replaces dataset_name, and the app's own program if the ranks run its hooks.
  RowFeed* feed = nullptr;
  std::filesystem::path rank_program;
  std::vector<AppReward> rewards;
};

// No layout fits on the devices that are left. The job has a checkpoint of all that it could keep.
struct TooFewRanks : RunError {
  TooFewRanks(int64_t ranks, const std::string& message) : RunError("{}", message), needed(ranks) {}

  int64_t needed;  // The fewest on which it could go on.
};

// The job ended early because that was requested.
struct JobStopped : std::exception {
  const char* what() const noexcept override { return "the job was stopped"; }
};

}  // namespace troupe
