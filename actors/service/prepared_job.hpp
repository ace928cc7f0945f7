// A job that has passed every check on this machine, with its model fetched and its data tokenised. All that
// can be refused without its ranks is refused here.
#pragma once

#include "actors/service/job_inputs.hpp"
#include "actors/service/job_setup.hpp"
#include "io/checkpoint/manifest.hpp"

namespace troupe {

class RowSpool;

class PreparedJob {
 public:
  // The output folder must be claimed already. Throws InputError, also if the job cannot fit in memory or
  // take up the checkpoint.
  PreparedJob(const JobSetup& setup, const JobRequest& request, const std::filesystem::path& output,
              JobObserver& observer, const Manifest* checkpoint = nullptr);

  const JobSetup& setup() const { return setup_; }
  const Timetable& timetable() const { return timetable_; }
  const Workload& workload() const { return workload_; }
  const JobInputs& inputs() const { return inputs_; }
  control::Resumption fresh_start() const {
    return {.updates = {.loss_scale = setup_.settings.initial_loss_scale()}};
  }

  // Fingerprints of the model and the data.
  machines::Facts facts() const;

  control::Assignment assignment(int64_t rank, const machines::StartRanks& start) const;

  // Fills a folder with all of the trained model but its weights' values.
  void lay_out_model(const std::filesystem::path& folder) const;
  void check_export() const;

  int64_t checkpoint_bytes(bool only_model) const;

  // "rows.jsonl:3, 4, 9"
  std::string rows_of(int64_t step);

  // For a job whose rows are fed. The spool must not outlive the job.
  std::unique_ptr<RowSpool> open_spool(const JobRequest& request, JobObserver& observer);

  void describe(spdlog::logger& log) const;

 private:
  void check_fit() const;

  const JobSetup& setup_;
  JobInputs inputs_;
  const std::filesystem::path output_;
  const Workload workload_;
  const control::Assignment common_;
  const Timetable timetable_;
};

}  // namespace troupe
