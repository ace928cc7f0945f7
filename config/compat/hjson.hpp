// Reads JSON as leniently as DeepSpeed does: with comments, spare or missing commas, and text without quotes.
#pragma once

#include "config/config_tree.hpp"

namespace troupe {

// The outermost braces may be left out. Throws InputError, naming `source` and the line.
ConfigNode read_hjson(std::string_view text, std::string_view source, int first_line = 1);

}  // namespace troupe
