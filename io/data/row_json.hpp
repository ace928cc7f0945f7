// Parses a record's JSON, and describes its values for messages.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace troupe {

// Returns an object, or throws InputError. It may be nested to any depth, and the library copies, compares
// and prints recursively, so do none of those to it.
nlohmann::json parse_row(std::string_view record);

// A short form of any value.
std::string describe_value(const nlohmann::json& value);

// The names of a row's first few columns.
std::string describe_columns(const nlohmann::json& row);

}  // namespace troupe
