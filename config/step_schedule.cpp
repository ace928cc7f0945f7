#include "config/step_schedule.hpp"

#include <cmath>

#include "core/error.hpp"

namespace troupe {
namespace {

int64_t fraction_of(int64_t steps, double fraction) {
  return static_cast<int64_t>(std::ceil(static_cast<double>(steps) * fraction));
}

// As in transformers, a value below 1 is a fraction of the run.
int64_t count_or_fraction(std::string_view name, double value, int64_t steps) {
  if (value < 1) return fraction_of(steps, value);
  if (value != std::floor(value)) {
    throw InputError("{} is {}; it takes a whole number of steps, or a fraction of the run below 1", name,
                     value);
  }
  return static_cast<int64_t>(value);
}

int64_t batches_in(int64_t rows, int64_t global_batch, const Settings& settings) {
  return settings.dataloader_drop_last ? rows / global_batch : ceil_div(rows, global_batch);
}

int64_t global_batch_on(const Mesh& mesh, const Settings& settings) {
  return settings.global_batch_size.value_or(settings.per_device_train_batch_size *
                                             settings.gradient_accumulation_steps * mesh.data_size());
}

BatchAssignment training_rows(int64_t rows, const Mesh& mesh, const Settings& settings) {
  const int64_t micro = settings.per_device_train_batch_size;
  return {
      {0, rows}, micro, mesh.data_size(), global_batch_on(mesh, settings) % (micro * mesh.data_size()) != 0};
}

}  // namespace

int64_t global_batch_for(const Settings& settings) { return global_batch_on(Mesh(settings), settings); }

BatchAssignment full_step_of(const Settings& settings) {
  return training_rows(global_batch_for(settings), Mesh(settings), settings);
}

StepSchedule::StepSchedule(const Settings& settings, const Mesh& mesh, int64_t train_rows, int64_t eval_rows,
                           Cursor origin)
    : origin_(origin),
      epoch_(training_rows(train_rows, mesh, settings)),
      evaluation_{{0, eval_rows}, settings.per_device_eval_batch_size, mesh.data_size()},
      global_batch_(global_batch_on(mesh, settings)),
      steps_per_epoch_(train_rows > 0 ? batches_in(train_rows, global_batch_, settings) : 1),
      shift_((origin.epoch + 1) * steps_per_epoch_ -
             batches_in(train_rows - origin.rows, global_batch_, settings) - origin.step),
      steps_(train_rows == 0          ? 0
             : settings.max_steps > 0 ? settings.max_steps
                                      : fraction_of(steps_per_epoch_, settings.num_train_epochs) - shift_),
      warmup_steps_(settings.warmup_steps > 0
                        ? count_or_fraction("warmup_steps", settings.warmup_steps, steps_)
                        : fraction_of(steps_, settings.warmup_ratio)),
      logging_interval_(count_or_fraction("logging_steps", settings.logging_steps, steps_)),
      logs_first_step_(settings.logging_first_step),
      evaluates_first_(settings.eval_on_start.value_or(settings.eval_strategy.empty())) {
  if (steps_per_epoch_ == 0 && settings.global_batch_size) {
    throw InputError(
        "dataloader_drop_last leaves no step: there are {} training rows, and global_batch_size is {}; turn "
        "it off, or lower that",
        train_rows, global_batch_);
  }
  if (steps_per_epoch_ == 0) {
    throw InputError(
        "dataloader_drop_last leaves no step: there are {} training rows, and the global batch is {} "
        "(per_device_train_batch_size {} x gradient_accumulation_steps {} x {} data-parallel ranks); turn it "
        "off, or lower one of those, or use a global_batch_size of {} or less",
        train_rows, global_batch_, settings.per_device_train_batch_size, settings.gradient_accumulation_steps,
        mesh.data_size(), train_rows);
  }
  if (settings.eval_strategy == "epoch") {
    evaluating_ = {steps_per_epoch_, shift_};
  } else if (settings.eval_strategy == "steps" || (settings.eval_strategy.empty() && settings.eval_steps)) {
    evaluating_.interval =
        count_or_fraction("eval_steps", settings.eval_steps.value_or(settings.logging_steps), steps_);
  } else if (settings.eval_strategy.empty()) {
    evaluating_.interval = steps_;
  }
  if (settings.save_strategy == "epoch") saving_ = {steps_per_epoch_, shift_};
  if (settings.save_strategy == "steps")
    saving_.interval = count_or_fraction("save_steps", settings.save_steps, steps_);
}

BatchAssignment StepSchedule::training_batch(int64_t step) const {
  // The origin need not lie between two batches of this size.
  const int64_t first_row = epoch_of(step) == origin_.epoch
                                ? origin_.rows + (step - first_step()) * global_batch_
                                : (step - 1 + shift_) % steps_per_epoch_ * global_batch_;
  BatchAssignment batch = epoch_;
  batch.rows = Range{0, global_batch_}.shifted(first_row).within(epoch_.rows);
  return batch;
}

Cursor StepSchedule::cursor_after(int64_t step) const {
  return {step, epoch_of(step + 1), training_batch(step + 1).rows.begin};
}

bool StepSchedule::is_due(Rhythm rhythm, int64_t step) const {
  return rhythm.interval > 0 && ((step + rhythm.shift) % rhythm.interval == 0 || step == steps_);
}

bool StepSchedule::saves_after(int64_t step) const { return is_due(saving_, step); }

int64_t StepSchedule::saves() const {
  if (saving_.interval == 0 || steps_ <= origin_.step) return 0;
  return ceil_div(steps_ + saving_.shift, saving_.interval) -
         (origin_.step + saving_.shift) / saving_.interval;
}

int64_t StepSchedule::log_entries() const {
  return steps_ / logging_interval_ + (evaluating_.interval > 0 ? steps_ / evaluating_.interval : 0);
}

bool StepSchedule::logs_after(int64_t step) const {
  return step % logging_interval_ == 0 || (step == 1 && logs_first_step_);
}

bool StepSchedule::evaluates_after(int64_t step) const {
  if (evaluation_.rows.empty()) return false;
  if (step == 0) return evaluates_first_;
  return is_due(evaluating_, step);
}

}  // namespace troupe
