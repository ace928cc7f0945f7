// What --json prints: one object on one line of standard output.
#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "io/json_file.hpp"

namespace troupe {

// Paths and generated text need not be valid UTF-8.
inline void print_json(const Json& result) {
  fmt::print("{}\n", result.dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace troupe
