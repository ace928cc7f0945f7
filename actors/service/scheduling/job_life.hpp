// How a job's state changes. These functions touch nothing but the record.
#pragma once

#include "actors/service/protocol.hpp"

namespace troupe::service {

// Returns whether anything changed. Throws a Refusal if the job's state rules it out.
bool steer(JobRecord& job, message::Steer::Way way);

// A new job that goes on from the checkpoints of one that failed or was cancelled. Throws a Refusal for
// others.
JobRecord retry_of(const JobRecord& job);

void begin_run(JobRecord& job);

// Returns the reason for the job's new state.
std::string end_run(JobRecord& job, const RunOutcome& outcome);
// For a job that was running when its service died. Returns the reason for its new state.
std::string recover(JobRecord& job);

}  // namespace troupe::service
