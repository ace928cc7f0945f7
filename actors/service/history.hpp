// A job's record of itself, which becomes trainer_state.json.
#pragma once

#include <filesystem>
#include <optional>
#include <variant>

#include "actors/service/job_observer.hpp"

namespace troupe {

struct JobResult {
  std::filesystem::path output_dir;
  int64_t steps = 0;
  int64_t tokens = 0;
  double seconds = 0;                    // In training steps.
  double train_loss = 0;                 // The mean over all steps.
  std::optional<double> eval_loss;       // The latest.
  control::Transport transport{};        // Between GPUs.
  std::vector<std::string> link_faults;  // Why each faster one was given up.
};

class History {
 public:
  History(const Timetable& timetable, int64_t ranks) : timetable_(timetable), memory_(ranks) {}

  // Returns the log entry that the step completes, if any.
  std::optional<LoggedStep> add(const control::StepDone& step);
  void add(const control::EvaluationDone& evaluation);
  void add(int64_t rank, const control::Ready& memory) { memory_[rank] = memory; }

  int64_t steps_done() const { return sums_.steps; }
  JobResult result(const std::filesystem::path& output_dir) const;
  void write(const std::filesystem::path& file, bool with_loss_scale) const;

 private:
  struct Sums {
    int64_t steps = 0;
    int64_t tokens = 0;
    double seconds = 0;
    double loss = 0;
  };
  struct StepEntry {
    LoggedStep logged;
    Sums so_far;
  };

  const Timetable& timetable_;
  Sums sums_;
  Sums since_entry_;
  std::optional<double> eval_loss_;
  std::vector<std::variant<StepEntry, control::EvaluationDone>> entries_;
  std::vector<control::Ready> memory_;
};

}  // namespace troupe
