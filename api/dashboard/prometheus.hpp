// Writes the service's state in Prometheus's text format, version 0.0.4.
#pragma once

#include <string>

#include "comm/control/packed_json.hpp"

namespace troupe::dashboard {

// Takes the `service` of an info reply, and the `jobs` of a list reply.
std::string prometheus_text(const Json& service, const Json& jobs);

}  // namespace troupe::dashboard
