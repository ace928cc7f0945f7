// How a job's state changes. These touch nothing but the record.
#pragma once

#include "actors/service/protocol.hpp"

namespace troupe::service {

// Returns whether anything changed. Throws a Refusal if the job's state rules it out.
bool steer(JobRecord& job, message::Steer::Way way);

void begin_run(JobRecord& job);

// Both return the reason for the new state. The second is for a job that was running when its service died.
std::string end_run(JobRecord& job, const RunOutcome& outcome);
std::string recover(JobRecord& job);

}  // namespace troupe::service
