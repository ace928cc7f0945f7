// Writes a service's jobs and events for a person to read. Their text is other people's, so nothing that
// could steer a terminal gets through.
#pragma once

#include <string>

#include "comm/control/packed_json.hpp"

namespace troupe {

// Of a job, a state event or a reply: "queued", or "running (pausing)".
std::string state_text(const Json& holder);

// These end with a newline. `now` is in seconds since 1970.
std::string job_table(const Json& jobs, double now);
std::string job_report(const Json& job, double now);

// Empty for a kind that this version does not know.
std::string event_line(const Json& event);

}  // namespace troupe
