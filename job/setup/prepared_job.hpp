// A job that has passed every check on this machine, with its model fetched and its data tokenised. All that
// can be refused without its ranks is refused here.
#pragma once

#include "io/checkpoint/manifest.hpp"
#include "job/setup/elastic_layout.hpp"
#include "job/setup/job_inputs.hpp"
#include "job/setup/job_setup.hpp"
#include "job/setup/memory_limit.hpp"

namespace troupe {

class RowSpool;

class PreparedJob {
 public:
  // Gets the job's own description, and returns the checkpoint that it is to resume from, or null.
  using ChooseCheckpoint = std::function<const Manifest*(const Manifest& run)>;

  // The output folder must be claimed already. Throws InputError, also if the job cannot fit in memory or
  // take up the checkpoint.
  PreparedJob(const JobSetup& setup, const JobRequest& request, const std::filesystem::path& output,
              JobObserver& observer, const ChooseCheckpoint& choose_checkpoint = {});

  const JobSetup& setup() const { return setup_; }
  const std::filesystem::path& output() const { return output_; }
  const StepSchedule& schedule() const { return schedule_; }
  const Workload& workload() const { return workload_; }
  const JobInputs& inputs() const { return inputs_; }
  bool streams_completions() const { return common_.completing.streams; }
  const Manifest& description() const { return description_; }
  control::Resumption fresh_start() const {
    return {.updates = {.loss_scale = setup_.settings.initial_loss_scale()}};
  }

  // Fingerprints of the model and the data.
  machines::Facts facts() const;

  machines::Hardware hardware() const;

  // The bytes that the job's own layout leaves free on the fullest of this machine's GPUs.
  int64_t spare_memory() const { return spare_memory_; }
  Layout own_layout(int64_t spare) const { return {setup_.given, workload_, spare}; }
  // As layout_on() finds it.
  std::optional<Layout> layout_for(int64_t ranks, const MemoryLimit& limit);
  // The layout's settings, and on GPUs those of speed_settings_for().
  GivenSettings settings_for_ranks(const Layout& layout) const;

  // Call begin_attempt() before an attempt's ranks start, and check_loaded_weights() after each rank has
  // loaded. Each throws RunError if the ranks read starting weights that have changed.
  void begin_attempt(const machines::StartRanks& start);
  void check_loaded_weights();

  // `mesh` is that of the attempt's settings.
  control::Assignment assignment(int64_t rank, const machines::StartRanks& start, const Mesh& mesh) const;

  ModelOutline outline() const { return inputs_.outline(export_dtype_); }
  void check_export() const;

  // The weights and moments that a run resumes from.
  int64_t state_bytes() const;
  int64_t checkpoint_bytes(bool only_model) const;

  // Where a step's rows came from, such as "rows.jsonl:3, 4, 9".
  std::string rows_of(int64_t step);

  // For a job whose rows are fed. The spool must not outlive the job.
  std::unique_ptr<RowSpool> open_spool(const JobRequest& request, JobObserver& observer);

  void describe(spdlog::logger& log) const;

 private:
  Cursor origin_for(const ChooseCheckpoint& choose_checkpoint, spdlog::logger& log) const;
  int64_t threads_for(int64_t ranks_on_machine) const;
  // Returns the spare memory.
  int64_t check_fit(bool has_hooks) const;

  const JobSetup& setup_;
  const std::unique_ptr<JobInputs> own_inputs_;
  JobInputs& inputs_;
  const std::filesystem::path output_;
  const Manifest description_;
  const DType export_dtype_;
  const int64_t reserved_memory_;
  const MemoryLimit limit_;
  const Workload workload_;
  const control::Assignment common_;
  const StepSchedule schedule_;
  int64_t spare_memory_ = 0;
  bool has_begun_ = false;
  bool reads_starting_weights_ = true;  // In this attempt.
};

}  // namespace troupe
