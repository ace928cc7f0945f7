// Parses a whole template.
#pragma once

#include "io/chat/jinja/syntax.hpp"

namespace troupe::jinja {

// Throws InputError, naming the origin and the line, for bad or unsupported syntax.
Program parse(std::string_view source, const std::string& origin);

}  // namespace troupe::jinja
