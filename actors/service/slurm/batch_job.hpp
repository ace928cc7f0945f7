// What runs inside a Slurm allocation. The batch job is machine 0, and starts the others with srun.
#pragma once

#include <filesystem>
#include <stop_token>

#include "core/environment.hpp"

namespace troupe::service::slurm {

// `folder` is a RunFolder, which gets the outcome. After `notice` the job saves and ends. Throws InputError
// outside an allocation.
void run_batch_job(const std::filesystem::path& folder, const Environment& environment,
                   const std::stop_token& notice);

// A machine other than machine 0, which hears how it ends.
void run_other_machine(const std::filesystem::path& path, const Environment& environment,
                       const std::stop_token& notice);

}  // namespace troupe::service::slurm
