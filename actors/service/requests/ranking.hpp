// Orders jobs by their held-out metric, and finds the settings in which they differ.
#pragma once

#include <functional>
#include <map>

#include "actors/service/store/job_record.hpp"

namespace troupe::service {

// Takes the fingerprint of the job's held-out rows, if it has any.
Criterion criterion_of(const Settings& settings, std::optional<std::string> held_out);

// Returns the `rankings` of docs/protocol.md: one for each Criterion that two or more jobs share, that of the
// newest job first. A job that failed or was cancelled has no model, and so no place.
Json rank_jobs(const std::map<int64_t, JobRecord>& jobs,
               const std::function<GivenSettings(int64_t id)>& settings_of);

}  // namespace troupe::service
