// Finds the checkpoint with the best evaluation, and makes it the model that the job saves.
#pragma once

#include "job/output/checkpoint_store.hpp"
#include "job/output/history.hpp"
#include "job/setup/prepared_job.hpp"

namespace troupe {

// The best checkpoint is recorded in the history, and so in every later checkpoint. The earliest wins a tie.
class BestModel {
 public:
  // Throws InputError if the job would never measure the metric, or not at each checkpoint.
  BestModel(const PreparedJob& job, std::filesystem::path output, std::vector<std::string> lineage,
            JobObserver& observer);

  // Called at the start of each attempt. Chooses the best again among the undamaged checkpoints.
  void take_up(History& history, const std::optional<Checkpoint>& resumed);

  control::AfterEvaluation consider(History& history, const control::EvaluationDone& evaluation) const;

  // Whether early stopping ends the run at the history's last step.
  bool is_out_of_patience(const History& history) const;

  // With load_best_model_at_end, puts the best weights in place of the last ones. Throws RunError.
  void load_into(const std::filesystem::path& model, History& history) const;

 private:
  bool may_be_saved(int64_t step) const;
  bool beats_best(const History& history, const control::EvaluationDone& evaluation) const;
  void check_schedule() const;
  std::optional<double> metric_in(const control::EvaluationDone& evaluation) const;
  bool is_better(double metric, double than) const {
    return greater_is_better_ ? metric > than : metric < than;
  }
  BestCheckpoint candidate(const control::EvaluationDone& evaluation, std::filesystem::path path) const;

  // Throws InputError unless the checkpoint is sound, and of the run that has this history.
  Manifest open(const BestCheckpoint& best, const History& history) const;

  const Settings& settings_;
  const StepSchedule& schedule_;
  const std::filesystem::path output_;
  const std::vector<std::string> lineage_;
  JobObserver& observer_;
  const std::string metric_;  // loss, or the name of a MetricField.
  const bool greater_is_better_;
  int64_t resumed_step_ = 0;
  std::filesystem::path resumed_path_;
};

}  // namespace troupe
