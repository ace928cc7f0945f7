// Makes other people's text safe to show, so that it cannot steer a terminal.
#pragma once

#include <string>
#include <string_view>

namespace troupe {

// Escapes control characters and bytes that are not UTF-8.
std::string printable(std::string_view bytes);

// Likewise, but keeps line ends, and indents after them so that no line passes for another.
std::string printable_lines(std::string_view text, size_t indent = 2);

}  // namespace troupe
