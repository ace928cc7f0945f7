// A configuration file's contents, whether it was YAML or Hjson, with the line of each value.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace troupe {

struct ConfigNode {
  enum class Kind { null, scalar, list, map };

  Kind kind = Kind::null;
  std::string key;   // If the node is an entry of a map.
  std::string text;  // A scalar as written, without quotes and escapes.
  int line = 1;      // Of the key, if there is one.
  std::vector<ConfigNode> items;

  bool is(Kind other) const { return kind == other; }
  const ConfigNode* find(std::string_view wanted) const;

  // Throws InputError if this map has a key twice.
  void check_keys(std::string_view source) const;

  // With every scalar as a string, and each value on the same line, relative to the first, as before.
  std::string json() const;

  // A scalar's text, or else JSON.
  std::string flat_text() const { return is(Kind::scalar) ? text : json(); }
};

std::string json_string(std::string_view text);

}  // namespace troupe
