// A job's record of itself, which becomes trainer_state.json.
#pragma once

#include <filesystem>
#include <optional>

#include "actors/service/job_observer.hpp"
#include "io/json_file.hpp"

namespace troupe {

struct BestCheckpoint {
  int64_t step = 0;
  double metric = 0;
  std::filesystem::path path;   // Absolute, or a name in the output folder.
  std::filesystem::path shown;  // From where the job was started.
};

struct JobResult {
  std::filesystem::path output_dir;
  int64_t steps = 0;
  int64_t tokens = 0;
  double seconds = 0;                    // In training steps.
  double train_loss = 0;                 // The mean over all steps.
  std::optional<double> eval_loss;       // The latest.
  control::Transport transport{};        // Between GPUs.
  std::vector<std::string> link_faults;  // Why each faster one was given up.
  std::optional<double> eval_accuracy;   // A classifier's latest, as is the F1.
  std::optional<double> eval_f1;
  std::optional<BestCheckpoint> best;
};

class History {
 public:
  // `earlier` is what state() gave, or empty.
  History(const Timetable& timetable, int64_t ranks, bool with_loss_scale, const std::string& earlier);

  // Returns the log entry that the step completes, if any.
  std::optional<LoggedStep> add(const control::StepDone& step);
  void add(const control::EvaluationDone& evaluation);
  void add(int64_t rank, const control::Ready& memory) { memory_[rank] = memory; }

  // Adds the entry that sums up a finished job.
  void close();

  void set_best(std::optional<BestCheckpoint> best) { best_ = std::move(best); }
  const std::optional<BestCheckpoint>& best() const { return best_; }

  // Those of log_history, as JSON.
  const std::vector<std::string>& entries() const { return entries_; }
  const std::vector<control::EvaluationDone>& evaluations() const { return evaluations_; }

  // Whether this log begins with that of a state.
  bool continues(const std::string& earlier) const;

  int64_t steps_done() const { return sums_.steps; }
  bool ends_with_evaluation() const;
  JobResult result(const std::filesystem::path& output_dir) const;
  std::string state() const;  // As JSON.

  // Writes trainer_state.json.
  void write(const std::filesystem::path& folder) const;

 private:
  struct Sums {
    int64_t steps = 0;
    int64_t tokens = 0;
    double seconds = 0;
    double loss = 0;
  };
  Json entry_at(int64_t step, const Json& fields) const;
  Json log() const;

  const Timetable& timetable_;
  bool with_loss_scale_;
  Sums sums_;
  Sums since_entry_;

  std::vector<control::EvaluationDone> evaluations_;
  std::optional<BestCheckpoint> best_;
  std::vector<std::string> entries_;  // As text, which takes the least memory.
  std::vector<control::Ready> memory_;
};

}  // namespace troupe
