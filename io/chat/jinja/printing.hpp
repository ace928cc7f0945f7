// Writes values as Python does: str, repr, json.dumps and the two kinds of format string.
#pragma once

#include <optional>
#include <string>

#include "io/chat/jinja/value.hpp"

namespace troupe::jinja {

// What {{ value }} writes. Values that Python prints with their address are refused.
void print(Text& out, const Value& value);
Text printed(const Value& value);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};
Text to_json(const Value& value, const JsonStyle& style, Budget& budget);

// `format % values`, with %s, %r, %d and %%.
Text format_with_percents(const Text& format, const Items& values, Budget& budget);

// `format.format(...)`, with {}, {0} and {name}.
Text format_with_braces(const Text& format, const Items& values, const Dict& named, Budget& budget);

}  // namespace troupe::jinja
