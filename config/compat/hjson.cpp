#include "config/compat/hjson.hpp"

#include <algorithm>
#include <charconv>

#include "config/config_limits.hpp"
#include "config/number.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

using Kind = ConfigNode::Kind;

bool is_among(char letter, std::string_view letters) {
  return letters.find(letter) != std::string_view::npos;
}

void append_utf8(uint32_t code, std::string& text) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  const int more = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>((0xff80 >> more) | (code >> (6 * more)));
  for (int byte = more - 1; byte >= 0; --byte)
    text += static_cast<char>(0x80 | ((code >> (6 * byte)) & 0x3f));
}

class Reader {
 public:
  Reader(std::string_view text, std::string_view source, int line)
      : rest_(text), source_(source), line_(line), budget_(source, text, most_config_bytes) {}

  ConfigNode document() {
    take("\xef\xbb\xbf");
    skip_space();
    if (rest_.empty()) refuse("it is empty");
    if (!is_among(rest_[0], "{[")) return entries("", 0);
    ConfigNode root = value(0);
    skip_space();
    if (!rest_.empty()) refuse("text follows the closing bracket");
    return root;
  }

 private:
  [[noreturn]] void refuse(std::string_view problem) const {
    throw InputError("{}:{}: this is not valid JSON: {}", source_, line_, problem);
  }

  std::string_view advance(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    for (size_t at = 0; at < taken.size(); ++at) {
      const std::string_view after = at + 1 < taken.size() ? taken.substr(at + 1) : rest_;
      if (taken[at] == '\n' || (taken[at] == '\r' && !after.starts_with('\n'))) ++line_;
    }
    return taken;
  }

  bool take(std::string_view start) { return rest_.starts_with(start) && !advance(start.size()).empty(); }

  std::string_view take_up_to(std::string_view end) {
    const size_t length = rest_.find(end);
    if (length == std::string_view::npos) refuse(fmt::format("a closing {} is missing", end));
    const std::string_view inside = advance(length);
    take(end);
    return inside;
  }

  void skip_space() {
    for (;;) {
      advance(rest_.find_first_not_of(" \t\r\n"));
      if (take("#") || take("//")) {
        advance(rest_.find_first_of("\r\n"));
      } else if (take("/*")) {
        take_up_to("*/");
      } else {
        return;
      }
    }
  }

  // Passes a comma, and then the closing bracket if it is next.
  bool ends(const ConfigNode& parent, std::string_view closer) {
    skip_space();
    if (!parent.items.empty() && take(",")) skip_space();
    if (!rest_.empty()) return take(closer);
    if (!closer.empty()) refuse(fmt::format("the bracket of line {} has no closing {}", parent.line, closer));
    return true;
  }

  ConfigNode value(size_t depth) {
    budget_.spend(line_, depth);
    skip_space();
    if (take("{")) return entries("}", depth);
    ConfigNode node{.kind = Kind::scalar, .line = line_};
    if (take("[")) {
      node.kind = Kind::list;
      while (!ends(node, "]")) node.items.push_back(value(depth + 1));
    } else if (take("'''")) {
      node.text = take_up_to("'''");
    } else if (at_quote()) {
      node.text = quoted();
    } else {
      node.text = unquoted();
      if (node.text == "null") node = {.line = node.line};
    }
    return node;
  }

  ConfigNode entries(std::string_view closer, size_t depth) {
    ConfigNode map{.kind = Kind::map, .line = line_};
    while (!ends(map, closer)) {
      const int line = line_;
      const bool has_quotes = at_quote();
      std::string key = has_quotes ? quoted() : std::string(advance(rest_.find_first_of(" \t\r\n:,{}[]")));
      if (key.empty() && !has_quotes) refuse(fmt::format("'{}' stands where a key should", rest_[0]));
      skip_space();
      if (!take(":")) refuse(fmt::format("a colon must follow the key '{}'", key.substr(0, 60)));
      ConfigNode& entry = map.items.emplace_back(value(depth + 1));
      entry.key = std::move(key);
      entry.line = line;
    }
    map.check_keys(source_);
    return map;
  }

  bool at_quote() const { return rest_.starts_with('"') || rest_.starts_with('\''); }

  std::string quoted() {
    const std::string_view quote = advance(1);
    std::string text;
    while (!take(quote)) {
      if (rest_.empty() || is_among(rest_[0], "\r\n")) refuse("a closing quote is missing");
      take("\\") ? unescape(text) : void(text += advance(1));
    }
    return text;
  }

  void unescape(std::string& text) {
    if (!take("u")) {
      constexpr std::string_view written = "\"'\\/bfnrt";
      constexpr std::string_view meant = "\"'\\/\b\f\n\r\t";
      const size_t place = rest_.empty() ? std::string_view::npos : written.find(advance(1)[0]);
      if (place == std::string_view::npos) refuse("a backslash starts no known escape; write it twice");
      return text.push_back(meant[place]);
    }
    uint32_t code = code_unit();
    if (code >> 11 == 0xd800 >> 11) {
      const uint32_t low = code < 0xdc00 && take("\\u") ? code_unit() : 0;
      if (low >> 10 != 0xdc00 >> 10) refuse("\\u gives half of a surrogate pair");
      code = 0x10000 + ((code & 0x3ff) << 10) + (low & 0x3ff);
    }
    append_utf8(code, text);
  }

  uint32_t code_unit() {
    const std::string_view digits = advance(4);
    uint32_t code = 0;
    if (digits.size() < 4 || std::from_chars(digits.begin(), digits.end(), code, 16).ptr != digits.end())
      refuse("four hexadecimal digits must follow \\u");
    return code;
  }

  // Hjson would run on to the end of the line, and so swallow any entries that follow on it.
  std::string unquoted() {
    const auto is_literal = [](std::string_view text) {
      return text == "true" || text == "false" || text == "null" || parse_number(text);
    };
    size_t end = 0;
    for (bool first_mark = true; end < rest_.size() && !is_among(rest_[end], ",}]\r\n"); ++end) {
      const std::string_view ahead = rest_.substr(end);
      if (ahead.starts_with('#') || ahead.starts_with("//") || ahead.starts_with("/*")) {
        if (is_among(rest_[end - 1], " \t") || (first_mark && is_literal(rest_.substr(0, end)))) break;
        first_mark = false;
      }
    }
    std::string_view text = advance(end);
    text = text.substr(0, text.find_last_not_of(" \t") + 1);
    if (text.empty()) refuse("a value is missing");
    const size_t space = text.find_first_of(" \t");
    if (text.find_first_of("\"{[") != std::string_view::npos || text.ends_with(':') ||
        (space != std::string_view::npos && text.find(':') != std::string_view::npos))
      refuse(fmt::format("a value, a comma or a quote is missing in `{}`", text.substr(0, 60)));
    return std::string(text);
  }

  std::string_view rest_;
  std::string_view source_;
  int line_;
  ConfigBudget budget_;
};

}  // namespace

ConfigNode read_hjson(std::string_view text, std::string_view source, int first_line) {
  return Reader(text, source, first_line).document();
}

}  // namespace troupe
