// Finds a dataset's files.
#pragma once

#include <filesystem>
#include <vector>

namespace troupe {

// The file itself, or the files directly in the folder, sorted by name. There is at least one. Throws
// InputError if the start of any shows a format that cannot be read.
std::vector<std::filesystem::path> find_data_files(const std::filesystem::path& path);

}  // namespace troupe
