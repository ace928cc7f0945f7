// Reads and writes whole JSON files, keeping the order of their keys.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>

namespace troupe {

using Json = nlohmann::ordered_json;

// Throws InputError, naming the file and the place, unless the file holds one JSON object.
Json read_json_object(const std::filesystem::path& path);

void write_json(const std::filesystem::path& path, const Json& json);

}  // namespace troupe
