// A job's log of steps and evaluations, which becomes trainer_state.json.
#pragma once

#include <filesystem>
#include <optional>

#include "io/json_file.hpp"
#include "job/job_observer.hpp"
#include "model/scores.hpp"

namespace troupe {

struct BestCheckpoint {
  int64_t step = 0;
  double metric = 0;
  std::filesystem::path path;   // Absolute, or a name in the output folder.
  std::filesystem::path shown;  // With output_dir as given, for messages and trainer_state.json.
};

struct JobResult {
  std::filesystem::path output_dir;
  int64_t steps = 0;
  int64_t tokens = 0;
  double seconds = 0;                    // In training steps.
  double train_loss = 0;                 // The mean over all steps.
  std::optional<double> eval_loss;       // Like the metrics, of the saved model.
  control::Transport transport{};        // Between GPUs.
  std::vector<std::string> link_faults;  // Why each faster transport was given up.
  Metrics metrics;
  ProblemType problem = ProblemType::single_label;
  std::vector<std::string> class_names;   // By id.
  std::vector<ClassScores> class_scores;  // By id. Empty if the evaluation came before a resume.
  control::Predicted predicted;           // For all rows in order, if that was the job's task.
  std::vector<std::string> completions;   // Likewise a language model's, each as JSON.
  std::optional<BestCheckpoint> best;
  DType dtype = DType::f32;
  int64_t slow_calls = 0;            // On all ranks, since the last start.
  std::vector<control::Note> notes;  // What the ranks said of their kernels.

  // The class that the F1 is of, if it is no mean.
  std::optional<std::string> f1_class() const {
    const bool is_binary = metrics.f1 && problem == ProblemType::single_label && class_names.size() == 2;
    return is_binary ? std::optional(class_names[1]) : std::nullopt;
  }
};

class History {
 public:
  History(const StepSchedule& schedule, int64_t ranks, bool with_loss_scale)
      : schedule_(schedule), with_loss_scale_(with_loss_scale), memory_(ranks) {}

  // About how many bytes the whole log will take in trainer_state.json, and at most in each checkpoint.
  static int64_t expected_bytes(const StepSchedule& schedule);
  static int64_t expected_bytes_in_checkpoint(const StepSchedule& schedule);

  // Restores the state that save() returned and wrote into `checkpoint`. Returns false if part of the log is
  // lost. Throws InputError if the state is damaged.
  bool take_up(const std::string& state, const std::filesystem::path& checkpoint);

  // The evaluations so far stay in the log, but count for nothing else.
  void forget_evaluations();

  // Returns the log entry that the step completes, if any.
  std::optional<LoggedStep> add(const control::StepDone& step);
  void add(const control::EvaluationDone& evaluation);
  void add(int64_t rank, const control::Ready& memory) { memory_[rank] = memory; }

  void set_ranks(int64_t ranks) { memory_.assign(ranks, {}); }

  // Adds the entry that sums up a finished job.
  void close();

  void set_best(std::optional<BestCheckpoint> best) { best_ = std::move(best); }
  const std::optional<BestCheckpoint>& best() const { return best_; }

  // The entries of log_history, as JSON.
  const std::vector<std::string>& entries() const { return entries_; }
  const std::vector<control::EvaluationDone>& evaluations() const { return evaluations_; }

  // Whether this log begins with the log in `earlier`, a trainer state of checkpoint format 1.
  bool continues(const std::string& earlier) const;

  int64_t steps_done() const { return sums_.steps; }
  bool ends_with_evaluation() const;
  // `is_of_best` says that the saved model is the best checkpoint's, and not the last step's.
  JobResult result(const std::filesystem::path& output_dir, bool is_of_best = false) const;

  // Writes the log into a checkpoint, and returns the rest of the state as JSON. A long log's older part goes
  // into files that never change, which are links to those of `previous` where they can be.
  std::string save(const std::filesystem::path& checkpoint, const std::filesystem::path& previous);

  // Writes trainer_state.json.
  void write(const std::filesystem::path& folder, size_t first_entry = 0) const;

 private:
  struct Sums {
    int64_t steps = 0;
    int64_t tokens = 0;
    double seconds = 0;
    double loss = 0;
    std::optional<double> aux_loss;
    std::map<int64_t, double> expert_load;
    std::map<std::string, std::pair<double, int64_t>> metrics;  // With the count of steps that had each.

    static Sums from(const Json& json);
    Json json() const;
    void add(const control::StepDone& step);
  };
  bool restore(const Json& state, const std::filesystem::path& checkpoint);
  Json entry_at(int64_t step, const Json& fields) const;
  // Consecutive entries that lie in one of the unchanging files that save() writes.
  struct Part {
    size_t end = 0;  // An index into `entries_`.
    std::string checksum;
  };
  size_t entries_in_parts() const { return parts_.empty() ? 0 : parts_.back().end; }
  std::string lines_of(size_t first, size_t end) const;
  Json log(size_t first_entry) const;

  const StepSchedule& schedule_;
  bool with_loss_scale_;
  Sums sums_;
  Sums since_entry_;

  std::vector<control::EvaluationDone> evaluations_;
  std::optional<BestCheckpoint> best_;
  std::vector<std::string> entries_;  // As text, which takes the least memory.
  std::vector<Part> parts_;
  int64_t forgotten_evaluations_ = 0;
  std::vector<control::Ready> memory_;
};

}  // namespace troupe
