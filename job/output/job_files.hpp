// The files that describe a run beside its model: job.yaml, which repeats the job, and the model card.
#pragma once

#include "job/output/history.hpp"
#include "job/setup/job_setup.hpp"

namespace troupe {

constexpr const char* job_file_name = "job.yaml";

// The settings that were given or depend on the devices, without those about this one start of the job.
std::string job_file_text(const JobSetup& setup);

// Whether something other than a job.yaml or a card of troupe's lies at this path.
bool is_users_own(const std::filesystem::path& file);

// Writes both files into `staging`, except one that would replace a file of the user's own in `output`.
// `base_quantisation` is the name of a scheme, or empty.
void write_job_files(const JobSetup& setup, const JobResult& result, const std::string& base_quantisation,
                     const std::filesystem::path& staging, const std::filesystem::path& output);

}  // namespace troupe
