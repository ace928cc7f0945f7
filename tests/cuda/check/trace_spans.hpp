// Reads a job's trace back.
#pragma once

#include <filesystem>
#include <vector>

#include "core/trace.hpp"

namespace troupe::gpu_check {

// Rank 0's, in the order of their starts.
std::vector<Span> read_spans(const std::filesystem::path& trace);

}  // namespace troupe::gpu_check
