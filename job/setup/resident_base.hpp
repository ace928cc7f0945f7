// The step service's base model: fetched, checked, and sized so that it fits its ranks.
#pragma once

#include "job/setup/job_model.hpp"
#include "job/setup/job_setup.hpp"
#include "job/setup/resident_options.hpp"

namespace troupe {

// What goes into a data rank's turn of a pass. No result depends on the memory that happened to be free, so
// none of this does but the longest row.
struct PassLimits {
  int64_t data_ranks = 1;
  int64_t usual_tokens = 0;  // Only a single row is longer.
  int64_t documents = 0;
  // The head's chunks and the MLP's tiles, if it has any, start at multiples of these.
  std::vector<int64_t> tiles;
  bool splits_rows = false;   // Over sequence ranks, at places that depend on the whole turn.
  int64_t rope_switch = 0;    // As in Tape.
  bool pools_tokens = false;  // Data ranks run their experts on each other's rows.
  int64_t pool_ranks = 0;     // As in TenantRoom.
};

class ResidentBase {
 public:
  // Throws InputError. The observer must outlive it.
  ResidentBase(const JobRequest& request, const ResidentOptions& options,
               const std::filesystem::path& scratch, JobObserver& observer);

  const JobSetup& setup() const { return setup_; }
  const JobModel& model() const { return model_; }
  const Workload& workload() const { return workload_; }
  int64_t max_length() const { return workload_.sampler.longest; }
  PassLimits limits() const;

  // A hub name or an absolute folder.
  std::string location() const;

  // Any thread may call these two.
  std::string adapter_config(const LoraShape& shape) const;
  std::vector<TensorInfo> adapter_tensors(const LoraShape& shape, bool with_moments) const;

  // Throws RunError if the weights' files have changed.
  void check_weights() { model_.weights->check_if_written(); }

  // The ranks keep idle adapters in `folder`.
  control::Assignment assignment(int64_t rank, const machines::StartRanks& start,
                                 const std::filesystem::path& folder) const;

 private:
  int64_t usual_tokens() const;
  void fit(const Model& model, const ResidentOptions& options);

  const JobSetup setup_;
  JobModel model_;
  GivenSettings given_;
  Settings settings_;
  Tape whole_;  // As one rank alone would run it.
  Workload workload_;
};

}  // namespace troupe
