// The job's side of a reward model: it finds the model and tokenises, and `troupe score` runs the weights.
// reward_model.cpp also defines reward_model_bytes().
#pragma once

#include "job/rewards/reward_source.hpp"
#include "job/setup/job_setup.hpp"

namespace troupe {

// An index into `visible`, where a GPU that the job must leave alone has no id. The first `ranks` of the
// others are the ranks'.
struct RewardGpu {
  int index = 0;
  bool is_shared = false;
};
std::optional<RewardGpu> gpu_for_reward_model(std::span<const Gpu> visible, int64_t ranks);

// Loads reward_model_name_or_path. After a failure or a stop, the next score() loads it again. The observer
// must outlive the result. Throws InputError or JobStopped.
std::unique_ptr<RewardSource> start_reward_model(const JobSetup& setup, const JobRequest& request,
                                                 const std::filesystem::path& scratch, JobObserver& observer);

}  // namespace troupe
