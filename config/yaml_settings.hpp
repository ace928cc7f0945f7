// Reads settings written as YAML, and so as JSON too.
#pragma once

#include <filesystem>

#include "config/refusals.hpp"
#include "config/settings.hpp"

namespace troupe {

// A job file is one map from names to values. A null leaves a setting at its default, and a list or a nested
// map becomes JSON text. Faulty entries go to `refusals`. Throws InputError if the file cannot be read at
// all.
GivenSettings read_job_file(const std::filesystem::path& path, Refusals& refusals);

// Whether the file is a small map with a setting among its keys, and so no file of rows.
bool holds_settings(const std::filesystem::path& path);

// For a setting whose value is a map of plain values. Empty text is an empty map. Throws InputError.
GivenSettings read_yaml_map(const std::string& text, const std::string& source);

}  // namespace troupe
