// Files for tests: the committed fixtures, and small files written on the spot.
#pragma once

#include <filesystem>
#include <string_view>

#include "core/file.hpp"

namespace troupe::test {

// A file or folder under tests/fixtures.
std::filesystem::path fixture(std::string_view name);

// A folder that lasts as long as the test.
class Scratch {
 public:
  const std::filesystem::path& path() const { return folder_.path(); }
  std::filesystem::path operator/(std::string_view name) const { return path() / name; }

  // Writes the file, and the folders above it.
  std::filesystem::path write(std::string_view name, std::string_view text) const;

 private:
  TemporaryFolder folder_{std::filesystem::temp_directory_path()};
};

}  // namespace troupe::test
