// Turns an app's options into a supervisor's request.
#pragma once

#include <troupe/job.hpp>

#include "job/job_request.hpp"

namespace troupe {

// Set only for a rank that runs the app's own program. It holds a mark and then JobOptions::hooks, which may
// be empty.
constexpr const char* hooks_variable = "TROUPE_HOOKS";
constexpr char hooks_mark = ':';

// Leaves the stop token and the feed to the caller. Throws InputError.
JobRequest request_of(const JobOptions& options, std::vector<Reward> rewards);

}  // namespace troupe
