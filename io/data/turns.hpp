// Reads a column of a row as a list of messages, as chat templates take them.
#pragma once

#include <string_view>

#include "io/data/row_columns.hpp"

namespace troupe {

// Whether the value is a list of objects, or text that starts like a list of messages. It may be null.
bool looks_like_turns(const Json* value);

// Each message has a role, and content or tool calls. ShareGPT's turns are converted. Throws InputError.
Json read_turns(RowColumns& row, std::string_view name);

Json make_turn(std::string_view role, std::string_view content);

}  // namespace troupe
