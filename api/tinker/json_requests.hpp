// The requests that the Tinker SDK posts as JSON. Fields that a later SDK adds are ignored.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "actors/steps/calls.hpp"

namespace troupe::tinker {

// `route` is what follows /api/v1/. The result is empty if that is not one call to the desk. A fault makes a
// request Flawed if it has numbers that can be read, and otherwise throws InputError.
std::optional<steps::Request> read_json_request(std::string_view route, std::string_view body);

// The save that weights_info asks about. Throws InputError.
std::string read_tinker_path(std::string_view body);

}  // namespace troupe::tinker
