#include "tests/support/files.hpp"

namespace troupe::test {

std::filesystem::path fixture(std::string_view name) { return std::filesystem::path(TROUPE_FIXTURES) / name; }

std::filesystem::path Scratch::write(std::string_view name, std::string_view text) const {
  std::filesystem::path file = path() / name;
  std::filesystem::create_directories(file.parent_path());
  write_file(file, text);
  return file;
}

}  // namespace troupe::test
