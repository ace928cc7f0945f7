// Knows the formats that cannot be read by their first bytes, and how to convert each.
#pragma once

#include <filesystem>
#include <string_view>

namespace troupe {

// Throws InputError if the file is of one.
void refuse_foreign_format(const std::filesystem::path& path, std::string_view start);

}  // namespace troupe
