// How the client commands write their results and their messages.
#pragma once

#include <cstdio>
#include <nlohmann/json.hpp>

#include "comm/control/packed_json.hpp"
#include "core/file.hpp"

namespace troupe {

// In ASCII, since JSON lets some control characters through otherwise.
inline std::string json_line(const Json& value) { return value.dump(-1, ' ', true) + "\n"; }

// At once, for a reader at the end of a pipe.
inline void print(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    throw RunError("cannot write to standard output: {}", system_reason());
}

inline void tell(const std::string& text) { std::fputs(text.c_str(), stderr); }

}  // namespace troupe
