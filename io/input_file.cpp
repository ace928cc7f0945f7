#include "io/input_file.hpp"

#include <system_error>
#include <utility>

#include "core/error.hpp"
#include "core/file.hpp"

namespace troupe {

namespace fs = std::filesystem;

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

std::string read_input_file(const fs::path& path, int64_t largest) {
  std::error_code unknown;
  if (fs::is_character_file(path, unknown) || fs::is_block_file(path, unknown))
    throw InputError("{} is a device, which may never end; put the file itself there", path.string());
  if (const uintmax_t size = fs::file_size(path, unknown); !unknown && std::cmp_greater(size, largest)) {
    throw InputError("{} has {} bytes, and the limit is {} MiB; check that it is the right file",
                     path.string(), size, largest >> 20);
  }
  std::string bytes = read_file(path);
  if (bytes.starts_with(lfs_pointer_start))
    throw InputError("{} is a Git LFS pointer; run `git lfs pull` to get the file itself", path.string());
  return bytes;
}

}  // namespace troupe
