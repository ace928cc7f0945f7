// Finds a dataset's files, and tells by their names which split they belong to.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace troupe {

enum class Split { training, held_out, all };

struct DataFiles {
  std::vector<std::filesystem::path> taken;  // Sorted by name. There is at least one.
  std::vector<std::filesystem::path> passed_over;
};

// The file itself, or the files directly in the folder but for those that are named for another split. Throws
// InputError if a name is ambiguous, or the start of a file shows a format that cannot be read.
DataFiles find_data_files(const std::filesystem::path& path, Split split);

// Whether a word of the name is test, validation or the like.
bool names_held_out_split(std::string_view name);

}  // namespace troupe
