// Reads and writes whole JSON files, and bounds what any JSON text may cost to parse.
#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "core/json.hpp"
#include "io/input_file.hpp"

namespace troupe {

struct JsonLimits {
  int64_t bytes = largest_input_file;
  int64_t depth = 200;          // The library parses any depth, but copies and prints recursively.
  int64_t values = 20'000'000;  // Two bytes of text can make a value that takes dozens in memory.
};

// How the text exceeds the limit on depth or values, in words that follow its name. It may be invalid JSON.
std::optional<std::string> json_excess(std::string_view text, const JsonLimits& limits);

// Null unless the text is valid JSON within the limits on depth and values.
Json parse_json_or_null(std::string_view text, const JsonLimits& limits = {});

// Throws InputError, naming the file and the place, unless the file holds one JSON object within the limits.
Json read_json_object(const std::filesystem::path& path, const JsonLimits& limits = {});

// Like read_json_object with sorted keys, for objects too large for a linear search of their keys.
nlohmann::json read_sorted_json_object(const std::filesystem::path& path, const JsonLimits& limits = {});

std::string json_file_text(const Json& json);
void write_json(const std::filesystem::path& path, const Json& json);

}  // namespace troupe
