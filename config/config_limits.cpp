#include "config/config_limits.hpp"

#include <system_error>

#include "core/error.hpp"
#include "core/text_encoding.hpp"

namespace troupe {

ConfigBudget::ConfigBudget(std::string_view source, std::string_view text, size_t most_bytes)
    : source_(source) {
  if (text.size() > most_bytes)
    throw InputError("{} has more than {} bytes, the limit for settings; shorten it", source, most_bytes);
}

void ConfigBudget::spend(int line, size_t depth, size_t bytes) {
  const auto refuse = [&](size_t limit, std::string_view unit) {
    throw InputError(
        "{}:{}: this comes to more than {} {}, the limit for settings; "
        "check that it is the right file, and remove any aliases that repeat much of it",
        source_, line, limit, unit);
  };
  if (depth > most_config_depth) {
    throw InputError(
        "{}:{}: this nests deeper than {} levels, the limit for settings; look for brackets that are not "
        "closed",
        source_, line, most_config_depth);
  }
  bytes_ += bytes;
  if (++values_ > most_config_values) refuse(most_config_values, "values");
  if (bytes_ > most_config_bytes) refuse(most_config_bytes, "bytes");
}

std::string read_config_file(const std::filesystem::path& path, std::string_view setting, size_t most_bytes) {
  std::error_code error;
  if (!std::filesystem::exists(path, error) || std::filesystem::is_directory(path, error))
    throw InputError("{} names '{}', which is not a file here; check the path", setting, path.string());
  return read_text_file(path, most_bytes);
}

}  // namespace troupe
