// How large a configuration may be. The YAML and Hjson readers count against these limits as they go.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace troupe {

inline constexpr size_t most_config_bytes = size_t{16} << 20;
inline constexpr size_t most_config_values = 500'000;
inline constexpr size_t most_config_depth = 32;

// yaml-cpp scans all that stands in one pair of brackets before it reports a value, and takes up to 250 bytes
// of memory for each byte of that.
inline constexpr size_t most_yaml_bytes = size_t{2} << 20;

// The constructor and spend() throw InputError, naming `source`, the limit and a way out.
class ConfigBudget {
 public:
  ConfigBudget(std::string_view source, std::string_view text, size_t most_bytes);

  // For each value. `bytes` is its text, which aliases can multiply.
  void spend(int line, size_t depth, size_t bytes = 0);

 private:
  std::string_view source_;
  size_t values_ = 0;
  size_t bytes_ = 0;
};

// Returns UTF-8, whatever the encoding. The file may be a pipe; `setting` named it. Throws InputError.
std::string read_config_file(const std::filesystem::path& path, std::string_view setting, size_t most_bytes);

}  // namespace troupe
