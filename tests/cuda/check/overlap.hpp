// Reads from a job's trace how much its groups overlapped.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace troupe::gpu_check {

// For each group on rank 0, a line break and then how long it was busy, in all and beside compute and the
// other groups. Throws RunError if one did nothing. Overlap depends on timing, so none is demanded.
std::string describe_overlap(const std::filesystem::path& trace, const std::vector<std::string>& groups);

}  // namespace troupe::gpu_check
