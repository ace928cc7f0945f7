// The names of the files under a folder, and which of them a glob matches.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

// Relative paths, sorted.
using FileListing = std::vector<std::string>;

// Follows links, enters a folder once, and passes over hidden folders. Throws InputError if it has too many
// files.
FileListing list_files_under(const std::filesystem::path& folder, size_t depth = -1);

bool has_wildcard(std::string_view pattern);

// `*`, `?` and `[a-z]` match within a name, but not its leading dot. A `**` matches any number of folders.
FileListing files_matching(const FileListing& files, const std::string& pattern);

// The start of a path up to its first wildcard, unless that is an existing name. All that the glob matches is
// under it.
std::filesystem::path glob_base(const std::filesystem::path& path);
inline bool is_glob(const std::filesystem::path& path) { return glob_base(path) != path; }

std::vector<std::filesystem::path> expand_glob(const std::filesystem::path& glob);

}  // namespace troupe
