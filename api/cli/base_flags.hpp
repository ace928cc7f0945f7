// Checks the flags of `troupe serve` that concern the step service.
#pragma once

#include "actors/service/server.hpp"
#include "api/cli/commands.hpp"

namespace troupe {

// Throws InputError.
void check_range(std::string_view flag, int64_t value, int64_t low, int64_t high);

// None without base_model. Throws InputError.
std::optional<service::BaseOptions> base_options_in(const ServeCommand& command);

// Throws InputError unless the gateway could listen there now. Warns of an address beyond loopback.
void check_tinker_address(const std::string& host, int port, spdlog::logger& log);

// The base is set up as a job's model is, so its errors name the job's setting. This names the flag instead.
std::string with_base_flag(std::string message);

}  // namespace troupe
