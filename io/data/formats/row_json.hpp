// Parses a record's JSON, and describes its values for messages.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/json_file.hpp"

namespace troupe {

// Limits on a value: the JSON library copies and prints recursively, and finds a key by linear search.
constexpr size_t deepest_value = 64;
constexpr size_t most_keys = 4096;

struct Column {
  std::string name;
  Json value;           // Its objects keep the order of their keys.
  bool is_cut = false;  // The value lacks what lay beyond the limits above.
};

// Throws InputError unless the record is one JSON object, with no more values than JsonLimits allows.
std::vector<Column> parse_row(std::string_view record);

// The value that a cell of a table holds as JSON text, in a column without a name.
std::optional<Column> parse_cell(std::string_view text);

// A short form of any value.
std::string describe_value(const Json& value);

}  // namespace troupe
