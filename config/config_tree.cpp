#include "config/config_tree.hpp"

#include <algorithm>
#include <map>

#include "core/error.hpp"

namespace troupe {
namespace {

void write_json(const ConfigNode& node, int& line, std::string& json) {
  if (node.is(ConfigNode::Kind::null) || node.is(ConfigNode::Kind::scalar)) {
    json += node.is(ConfigNode::Kind::null) ? "null" : json_string(node.text);
    return;
  }
  const bool is_map = node.is(ConfigNode::Kind::map);
  json += is_map ? '{' : '[';
  for (const ConfigNode& item : node.items) {
    if (&item != node.items.data()) json += ", ";
    for (; line < item.line; ++line) json += '\n';
    if (is_map) json += json_string(item.key) + ": ";
    write_json(item, line, json);
  }
  json += is_map ? '}' : ']';
}

}  // namespace

const ConfigNode* ConfigNode::find(std::string_view wanted) const {
  const auto item = std::ranges::find(items, wanted, &ConfigNode::key);
  return item == items.end() ? nullptr : &*item;
}

void ConfigNode::check_keys(std::string_view source) const {
  std::map<std::string_view, int> lines;
  for (const ConfigNode& item : items) {
    const auto [earlier, is_new] = lines.emplace(item.key, item.line);
    if (!is_new) {
      throw InputError("{0}:{1}: {2} is already set at {0}:{3}; keep one", source, item.line, item.key,
                       earlier->second);
    }
  }
}

std::string ConfigNode::json() const {
  std::string written;
  int reached = line;
  write_json(*this, reached, written);
  return written;
}

std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') quoted += '\\';
    quoted += static_cast<unsigned char>(letter) < ' ' ? fmt::format("\\u{:04x}", int{letter})
                                                       : std::string(1, letter);
  }
  return quoted + '"';
}

}  // namespace troupe
