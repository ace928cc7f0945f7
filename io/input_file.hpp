// Reads whole the files that come with a model or a checkpoint, which may be of any size or kind.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace troupe {

// In bytes. The largest tokenizers take about 35 MB.
constexpr int64_t largest_input_file = int64_t{256} << 20;

// How the few lines begin that a clone made without Git LFS has in place of each large file.
constexpr std::string_view lfs_pointer_start = "version https://git-lfs";

// Both follow links, and are false for a path that cannot be looked at.
bool is_present(const std::filesystem::path& path);
bool is_file(const std::filesystem::path& path);

// Throws InputError for a file that is too large, a device, or only a Git LFS pointer.
std::string read_input_file(const std::filesystem::path& path, int64_t largest = largest_input_file);

}  // namespace troupe
