// Says from a job's trace where a step's time goes.
#pragma once

#include <filesystem>
#include <string>

namespace troupe::gpu_check {

// For the mean of rank 0's steps after the first `skipped`: how long the GPU is idle and the host enqueues,
// then the time and the rates by kernel, and by shape for those that take the most. Throws RunError if no
// step is left.
std::string describe_profile(const std::filesystem::path& trace, int64_t skipped);

}  // namespace troupe::gpu_check
