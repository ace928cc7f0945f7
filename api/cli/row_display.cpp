#include "api/cli/row_display.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "io/tokenizer/tokenizer.hpp"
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

std::string marked_text(const EncodedRow& row, const Tokenizer* tokenizer, Marks marks) {
  // Nothing predicts the first token.
  const auto is_trained = [&](size_t i) { return i > 0 && !row.class_id && row.labels[i] != ignored_label; };
  const std::span<const int32_t> ids(row.ids);
  std::string text;
  for (size_t first = 0, last = 0; first < ids.size(); first = last) {
    while (last < ids.size() && is_trained(last) == is_trained(first)) ++last;
    const std::span<const int32_t> part = ids.subspan(first, last - first);
    const std::string run = tokenizer != nullptr ? printable(tokenizer->decode_continuation(part))
                                                 : fmt::format("{}", fmt::join(part, " "));
    if (tokenizer == nullptr && first > 0) text += ' ';
    text += is_trained(first) ? fmt::format("{}{}{}", marks.open, run, marks.close) : run;
  }
  return text;
}

}  // namespace troupe
