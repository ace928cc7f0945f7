// Reads a setting whose value is a JSON object, or the name of a file that holds one.
#pragma once

#include "config/config_locator.hpp"
#include "config/config_tree.hpp"
#include "config/settings.hpp"

namespace troupe {

struct JsonSetting {
  // Throws InputError.
  JsonSetting(std::string_view name, const GivenValue& value, const ConfigLocator& locate);

  std::string origin_of(const ConfigNode& node) const;

  std::string source;
  bool has_lines = true;
  ConfigNode root;  // A map.
};

}  // namespace troupe
