// A job's batch arithmetic: which rows each step takes, who gets them, and when to log and evaluate.
// It can only be worked out from a finished mesh. Steps count from 1.
#pragma once

#include "config/mesh.hpp"
#include "config/settings.hpp"
#include "core/batch_shape.hpp"

namespace troupe {

// Assigns a run of rows to the data-parallel ranks, a micro-batch each in turn. Nothing is padded, so a
// rank's last micro-batch may be short or empty.
struct BatchAssignment {
  Range rows;
  int64_t micro_batch_size = 1;
  int64_t ranks = 1;
  bool shares_rest = false;  // The rows of the last micro-batches are shared evenly by all ranks.

  int64_t micro_batches() const { return ceil_div(rows.size(), micro_batch_size * ranks); }

  Range rows_of(int64_t micro_batch, int64_t rank) const {
    const Range all =
        Range{micro_batch, micro_batch + 1}.scaled(micro_batch_size * ranks).shifted(rows.begin).within(rows);
    if (shares_rest) return Partition{all.size(), ranks}[rank].shifted(all.begin);
    return Range{rank, rank + 1}.scaled(micro_batch_size).shifted(all.begin).within(all);
  }
};

// The rows of a full step.
int64_t global_batch_for(const Settings& settings);

// Those rows, from 0. Where whole micro-batches cannot make them up, the ranks share the rest.
BatchAssignment full_step_of(const Settings& settings);

class StepSchedule {
 public:
  // A resumed job has the steps after `origin`. One without training rows has none, and only evaluates.
  // Throws InputError if an epoch would have no step.
  StepSchedule(const Settings& settings, const Mesh& mesh, int64_t train_rows, int64_t eval_rows,
               Cursor origin = {});
  StepSchedule(const Settings& settings, const Workload& workload)
      : StepSchedule(settings, Mesh(settings), workload.train_rows, workload.eval_rows, workload.origin) {}

  int64_t global_batch() const { return global_batch_; }
  int64_t steps_per_epoch() const { return steps_per_epoch_; }
  int64_t first_step() const { return origin_.step + 1; }
  int64_t steps() const { return steps_; }
  int64_t warmup_steps() const { return warmup_steps_; }

  // The epoch that a step is in, from 0. epochs_after() is the fractional epoch that transformers logs.
  int64_t epoch_of(int64_t step) const { return (step - 1 + shift_) / steps_per_epoch_; }
  double epochs_after(int64_t step) const {
    return static_cast<double>(step + shift_) / static_cast<double>(steps_per_epoch_);
  }

  // A training batch's rows are positions in its epoch's order; an evaluation batch's, in the held-out rows.
  BatchAssignment training_batch(int64_t step) const;
  const BatchAssignment& evaluation_batch() const { return evaluation_; }
  const BatchAssignment& whole_epoch() const { return epoch_; }

  Cursor cursor_after(int64_t step) const;

  int64_t log_entries() const;  // Roughly, over the whole run.
  bool logs_after(int64_t step) const;
  bool saves_after(int64_t step) const;
  int64_t saves() const;
  bool evaluates_after(int64_t step) const;  // Step 0 stands for the start.

 private:
  // Every so many steps, or at the end of each epoch; and after the last step.
  struct Rhythm {
    int64_t interval = 0;  // Zero for never.
    int64_t shift = 0;
  };

  bool is_due(Rhythm rhythm, int64_t step) const;

  Cursor origin_;
  BatchAssignment epoch_;
  BatchAssignment evaluation_;
  int64_t global_batch_;
  int64_t steps_per_epoch_;
  int64_t shift_;  // A step is this many batches further into the data than its number says.
  int64_t steps_;
  int64_t warmup_steps_;
  int64_t logging_interval_;
  bool logs_first_step_;
  Rhythm evaluating_;
  Rhythm saving_;
  bool evaluates_first_;
};

}  // namespace troupe
