// Turns a submission into its jobs: one, or one for each point of its grid.
#pragma once

#include "actors/service/job_host.hpp"
#include "actors/service/protocol.hpp"

namespace troupe::service {

inline constexpr int64_t most_jobs_in_grid = 100;

// 1 for no grid. Throws a Refusal past the limit.
int64_t jobs_in_grid(const std::vector<GridAxis>& grid);

// Throws the error as a Refusal of the whole sweep, which says what job of the grid it is about.
[[noreturn]] void refuse_sweep(const std::vector<GridAxis>& grid, int64_t index, const InputError& error);

// The grid's last setting varies fastest. Throws InputError if any job fails its checks.
CheckedSubmission check_submission(const message::Submit& submit, const JobHost& host);

}  // namespace troupe::service
