// Turns the service's replies into text for a terminal. Their text is other people's, so nothing that could
// steer a terminal comes through.
#pragma once

#include <string>

#include "comm/control/packed_json.hpp"

namespace troupe {

// Of a job, a state event or a reply: "queued", or "running (pausing)".
std::string state_text(const Json& holder);

// Each of these ends with a newline, unless it is empty. `now` is in seconds since 1970.

std::string job_table(const Json& jobs, double now, bool with_owners);
std::string job_report(const Json& job, double now);

// Why the queued ones among the jobs wait.
std::string waiting_lines(const Json& jobs);

// Takes the `rankings` of a compare reply. Each table starts with an empty line.
std::string ranking_tables(const Json& rankings);

// Empty for a kind that this version does not know.
std::string event_line(const Json& event);

// Of a reply to `files`.
std::string file_table(const Json& files);

}  // namespace troupe
