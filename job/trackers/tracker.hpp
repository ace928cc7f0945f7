// What MLflow and W&B have in common: a run's identity, the rule for continuing it, and a client's calls.
#pragma once

#include <memory>
#include <nlohmann/json.hpp>
#include <stop_token>

#include "core/environment.hpp"
#include "job/output/history.hpp"

namespace troupe {

// transformers' name for a key of the log in TensorBoard and W&B: train/loss, eval/loss.
std::string sectioned_name(const std::string& key);

// Milliseconds since 1970.
int64_t timestamp_now();

struct TrackedRun {
  TrackedRun(const Settings& job, const std::vector<std::string>& lineage);

  // The settings that have a value, by name, without those about this one start of the job.
  Json params() const;

  Settings settings;
  std::string id;      // Hex digits. It stays when a run resumes in its folder; a fork has its own.
  std::string recipe;  // A checksum of the id and of the settings that decide the curves.
};

// How far a tracker's run has come.
struct HeldRun {
  std::string mark;  // As mark_for() gave it to the last job, or empty.
  int64_t last_step = -1;
  std::optional<double> last_loss;
};

// The log with which a job starts.
struct StartingLog {
  explicit StartingLog(const History& history);

  // Neither tracker can forget a step. So a job continues a run only if the run's steps are all in this log,
  // or if the job will repeat the others with the same recipe. Returns the mark to leave on the run, which
  // says from which step on that recipe holds, or nothing if the job needs a new run.
  std::optional<std::string> mark_for(const HeldRun& held, const std::string& recipe) const;

  int64_t steps_done;
  std::vector<double> losses;
};

struct TimedEntry {
  std::string json;  // An entry of History.
  int64_t timestamp = 0;
};

enum class JobEnd { succeeded, stopped, failed };

// Its calls block, and end soon after the stop that open() was given. InputError means that trying again is
// useless. After any other exception the next call is open().
class Tracker {
 public:
  struct Opened {
    std::string place;          // Where the user finds the run.
    bool is_successor = false;  // The earlier run could not be continued.
  };

  virtual ~Tracker() = default;

  // Finds the job's run, or creates it.
  virtual Opened open(const StartingLog& start, const std::stop_token& stop) = 0;

  // Leaves out the steps that the run already has.
  virtual void send(const std::vector<TimedEntry>& entries) = 0;

  virtual void finish(JobEnd end) = 0;
};

// Neither contacts anything yet. Both throw InputError, with a way out, if the tracker cannot be used.
std::unique_ptr<Tracker> make_mlflow_tracker(const TrackedRun& run, const Environment& environment);
std::unique_ptr<Tracker> make_wandb_tracker(const TrackedRun& run, const Environment& environment);

}  // namespace troupe
