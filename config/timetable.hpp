// A job's batch arithmetic: which rows each step takes, who gets them, and when to log and evaluate.
// It can only be worked out from a finished mesh. Steps count from 1.
#pragma once

#include "config/mesh.hpp"
#include "config/settings.hpp"

namespace troupe {

// Deals a run of rows to the data-parallel ranks, a micro-batch each in turn. Nothing is padded, so a
// rank's last micro-batch may be short or empty.
struct Deal {
  Range rows;
  int64_t micro_batch_size = 1;
  int64_t ranks = 1;

  int64_t micro_batches() const { return ceil_div(rows.size(), micro_batch_size * ranks); }

  Range hand(int64_t micro_batch, int64_t rank) const {
    const int64_t turn = micro_batch * ranks + rank;
    return Range{turn, turn + 1}.scaled(micro_batch_size).shifted(rows.begin).within(rows);
  }
};

class Timetable {
 public:
  // Throws InputError if there would be no step.
  Timetable(const Settings& settings, const Mesh& mesh, int64_t train_rows, int64_t eval_rows);

  int64_t global_batch() const { return global_batch_; }
  int64_t steps_per_epoch() const { return steps_per_epoch_; }
  int64_t steps() const { return steps_; }
  int64_t warmup_steps() const { return warmup_steps_; }

  // The epoch that a step is in, from 0; and the epochs done after it, as transformers logs them.
  int64_t epoch_of(int64_t step) const { return (step - 1) / steps_per_epoch_; }
  double epochs_after(int64_t step) const {
    return static_cast<double>(step) / static_cast<double>(steps_per_epoch_);
  }

  // Positions in the order of the step's epoch, and in the held-out rows.
  Deal training_deal(int64_t step) const;
  const Deal& evaluation_deal() const { return evaluation_; }

  bool logs_after(int64_t step) const;
  bool evaluates_after(int64_t step) const;  // Step 0 stands for the start.

 private:
  Deal epoch_;
  Deal evaluation_;
  int64_t global_batch_;
  int64_t steps_per_epoch_;
  int64_t steps_;
  int64_t warmup_steps_;
  int64_t logging_interval_;
  bool logs_first_step_;
  int64_t evaluation_interval_ = 0;  // Zero for never.
  bool evaluates_first_;
};

}  // namespace troupe
