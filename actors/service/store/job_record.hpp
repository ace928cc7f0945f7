// What the service knows of a job, and what happens to one. docs/protocol.md explains the fields that clients
// see.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <vector>

#include "comm/control/packed_json.hpp"
#include "config/problem_type.hpp"
#include "config/settings.hpp"
#include "job/rank_status.hpp"

namespace troupe::service {

enum class JobState { queued, running, paused, succeeded, failed, cancelled };
enum class Stopping { no, cancel, pause, preempt, shutdown, stop };

inline constexpr auto state_names =
    std::to_array<std::string_view>({"queued", "running", "paused", "succeeded", "failed", "cancelled"});
inline constexpr auto event_kinds = std::to_array<std::string_view>({"state", "step", "evaluation", "log"});

inline std::string name_of(JobState state) { return std::string(state_names.at(static_cast<size_t>(state))); }
inline bool is_final(JobState state) { return state >= JobState::succeeded; }

// The latest figures on the held-out rows, and once a job has succeeded those of its saved model.
struct HeldOutScores {
  std::optional<int64_t> step;
  std::optional<double> loss;
  Metrics metrics;
};

// Jobs can be ranked together only if all of this is equal.
struct Criterion {
  std::optional<std::string> held_out;  // The rows' fingerprint. None until the job has read them.
  std::string metric = "eval_loss";
  bool greater_is_better = false;

  bool operator==(const Criterion&) const = default;
};

struct Progress {
  int64_t step = 0;
  std::optional<int64_t> steps;
  std::optional<double> loss;
  std::optional<double> grad_norm;
  std::optional<double> learning_rate;
  std::optional<double> tokens_per_second;
  NamedMetrics metrics;  // Of each, the latest logged value.
  HeldOutScores scores;
  Criterion criterion;
  std::vector<RankStatus> ranks;
  std::optional<std::string> pending;  // Why a cluster that has the job does not run it yet.
  std::optional<int64_t> slurm_job_id;
  std::string executor_state;  // The executor's own. It is saved with the events, and kept from run to run.
};

// What one run of a job leaves for the next, however it ends.
struct ResumeState {
  bool claimed = false;  // A run of the job has passed its checks of output_dir.
  // `lineage` and `found_model` are set with `claimed`, except in a job that the first release began.
  std::vector<std::string> lineage;        // As Manifest has it.
  std::optional<std::string> found_model;  // The mark_of_model of output_dir when it was claimed.
  std::string fingerprint;                 // The mark_of_model of the model being published.
  std::string result;                      // The job's result as JSON, set with `fingerprint`.
  int64_t false_starts = 0;  // Runs in a row in which the service died before the ranks started.
};

struct JobRecord {
  // Parses the text that stored() returns.
  static JobRecord from(const std::string& stored);

  // A job that is pending on a cluster is running for the scheduler, and queued for clients.
  JobState shown_state() const;

  // The fewest slots that the job asks for, and the fewest on which it is known to fit.
  int64_t fewest_asked() const { return min_slots.value_or(slots); }
  int64_t fewest_slots() const { return std::max(fewest_asked(), slots_needed); }

  Json view() const;    // For clients.
  Json stance() const;  // Only `state` and `stopping`.
  std::string stored() const;

  int64_t id = 0;
  std::optional<std::string> owner;
  std::optional<std::string> request_id;
  std::string name;
  int64_t priority = 0;
  int64_t slots = 1;
  std::optional<int64_t> min_slots;  // Only of an elastic job.
  bool on_gpus = false;
  std::string output_dir;
  std::optional<int64_t> sweep;  // The id of its sweep's first job.

  JobState state = JobState::queued;
  Stopping stopping = Stopping::no;
  std::optional<int64_t> stop_step;  // The job is to end early, with a model of at least this step.
  int64_t runs = 0;
  int64_t slots_held = 0;
  int64_t slots_needed = 0;    // From a run that found no layout for fewer ranks.
  bool on_cluster = false;     // Its latest run outlasts the service.
  int64_t furthest_step = 0;   // Of its interrupted runs.
  int64_t fruitless_runs = 0;  // Interrupted ones in a row that came no further.
  double submitted_at = 0;
  std::optional<double> started_at;
  std::optional<double> finished_at;
  std::optional<std::string> error;
  Progress progress;
  ResumeState resume_state;
};

// A job that has passed its checks. Its paths are absolute, and its config files have been read.
struct CheckedJob {
  JobRecord record;
  GivenSettings settings;
};

struct JobEvent {
  // This kind is not an event, but an order to remove the metrics after `step`.
  static constexpr std::string_view rewind = "rewind";

  static JobEvent of_state(const JobRecord& job, const std::string& reason);
  static JobEvent of(std::string_view kind, int64_t step, const Json& fields);

  std::string_view kind;
  double time = 0;
  int64_t step = 0;
  std::string fields;  // As JSON.
};

// As a map for clients and the store. Reward functions may log any number of metrics, and this has at most
// 200.
Json metrics_json(const NamedMetrics& metrics);

// The inverse, of the field of this name. Earlier releases wrote none.
NamedMetrics metrics_in(const Json& holder, const char* field);

// A job's settings with their origins, as the store and a run's folder keep them, and the inverse.
Json stored_settings(const GivenSettings& settings);
GivenSettings settings_from(const Json& json);

double seconds_since_1970();

// Never throws, even if a string in `value` is not valid UTF-8.
std::string json_text(const Json& value);

// Truncates a log line or an error to the length that the service keeps.
std::string abridged(std::string text);

}  // namespace troupe::service
