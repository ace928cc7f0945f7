#include "io/input_file.hpp"

#include <system_error>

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
  std::string bytes = read_file(path, largest);
  if (bytes.starts_with(lfs_pointer_start))
    throw InputError("{} is a Git LFS pointer; run `git lfs pull` to get the file itself", path.string());
  return bytes;
}

}  // namespace troupe
