#include "config/json_setting.hpp"

#include <charconv>

#include "config/compat/hjson.hpp"
#include "config/config_limits.hpp"
#include "config/settings_layer.hpp"
#include "core/error.hpp"

namespace troupe {

JsonSetting::JsonSetting(std::string_view name, const GivenValue& value, const ConfigLocator& locate) {
  const size_t start = value.text.find_first_not_of(" \t\r\n");
  if (start == std::string::npos || value.text[start] != '{') {
    source = locate(value.text);
    const std::string setting = fmt::format("{} (from {})", name, value.origin);
    root = read_hjson(read_config_file(source, setting, most_config_bytes), source);
  } else {
    // A map in a job file keeps its lines.
    source = source_in(value.origin);
    const std::string_view place = std::string_view(value.origin).substr(source.size());
    uint16_t line = 1;
    has_lines =
        place.starts_with(':') && std::from_chars(place.begin() + 1, place.end(), line).ec == std::errc();
    if (!has_lines) source = fmt::format("{} of {}", name, source);
    root = read_hjson(value.text, source, line);
  }
  if (!root.is(ConfigNode::Kind::map)) throw InputError("{} must be one JSON object, not a list", source);
}

std::string JsonSetting::origin_of(const ConfigNode& node) const {
  return has_lines ? fmt::format("{}:{}", source, node.line) : source;
}

}  // namespace troupe
