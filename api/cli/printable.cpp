#include "api/cli/printable.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>

#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

// The controls, and what is invisible or reorders a line.
bool needs_escape(char32_t character) {
  return character < 0x20 || (character >= 0x7F && character < 0xA0) || character == 0x200B ||
         (character >= 0x2028 && character <= 0x202E) || (character >= 0x2066 && character <= 0x2069) ||
         character == 0xFEFF;
}

std::string escaped(char32_t character) {
  if (character == '\n') return "\\n";
  if (character == '\r') return "\\r";
  if (character == '\t') return "\\t";
  return fmt::format("\\u{:04X}", static_cast<uint32_t>(character));
}

}  // namespace

std::string printable(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const size_t valid = std::min(tokenizer::find_invalid_utf8(bytes), bytes.size());
    for (size_t offset = 0; offset < valid;) {
      const char32_t character = tokenizer::next_character(bytes, offset);
      needs_escape(character) ? void(text += escaped(character))
                              : tokenizer::append_character(text, character);
    }
    if (valid == bytes.size()) break;
    text += fmt::format("\\x{:02X}", static_cast<unsigned char>(bytes[valid]));
    bytes.remove_prefix(valid + 1);
  }
  return text;
}

std::string printable_lines(std::string_view text, size_t indent) {
  std::string lines;
  for (size_t end = text.find('\n'); end != std::string_view::npos; end = text.find('\n')) {
    lines += printable(text.substr(0, end)) + "\n" + std::string(indent, ' ');
    text.remove_prefix(end + 1);
  }
  return lines + printable(text);
}

}  // namespace troupe
