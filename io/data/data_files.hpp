// Finds a dataset's files, and recognises the formats that cannot be read.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace troupe {

constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
constexpr std::string_view json_white_space = " \t\r\n";

// The file itself, or the files directly in the folder, sorted by name. There is at least one. Throws
// InputError if the start of any shows that it is not JSON Lines.
std::vector<std::filesystem::path> find_data_files(const std::filesystem::path& path);

}  // namespace troupe
