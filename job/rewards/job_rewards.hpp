// Starts a job's reward sources, and joins them into one.
#pragma once

#include "job/job_observer.hpp"
#include "job/rewards/reward_source.hpp"
#include "job/setup/job_setup.hpp"

namespace troupe {

struct JobRewards {
  std::unique_ptr<RewardSource> source;  // The reward model, then reward_funcs, then the app's functions.
  std::vector<double> weights;           // One for each of its names.
};

// Those of the settings and of the app. Throws InputError if there is none, or reward_weights has another
// length.
size_t count_rewards(const Settings& settings, size_t of_app = 0);

// Imports the functions and loads the model, so that a fault in either shows before step 1. `scratch` is a
// folder for the job's own use. Throws InputError, also as count_rewards does.
JobRewards start_rewards(const JobSetup& setup, const JobRequest& request,
                         const std::filesystem::path& scratch, JobObserver& observer);

// What the job's reward model takes of a device that a rank uses too. Zero without one.
int64_t reward_model_bytes(const JobSetup& setup, const JobRequest& request,
                           const std::filesystem::path& scratch, JobObserver& observer);

}  // namespace troupe
