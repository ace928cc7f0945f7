// Reads YAML, and so JSON too, within the limits of config_limits.hpp.
#pragma once

#include "config/config_tree.hpp"

namespace troupe {

// The text must be one map; empty text is an empty one. Throws InputError, naming `source` and the line.
ConfigNode read_yaml(const std::string& text, const std::string& source);

}  // namespace troupe
