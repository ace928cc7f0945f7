// Reads settings written as YAML, and so as JSON too.
#pragma once

#include <filesystem>

#include "config/settings.hpp"

namespace troupe {

// A job file is one map from names to values. A null leaves a setting at its default, and a list or a nested
// map becomes JSON text. Throws InputError.
GivenSettings read_job_file(const std::filesystem::path& path);

// Like read_job_file, for a setting whose value is a map of plain values. Empty text is an empty map.
GivenSettings read_yaml_map(const std::string& text, const std::string& source);

}  // namespace troupe
