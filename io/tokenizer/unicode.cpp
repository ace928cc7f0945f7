#include "io/tokenizer/unicode.hpp"

#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>

#include "io/tokenizer/unicode_versions.hpp"

namespace troupe::tokenizer {
namespace {

// The length of the character at `offset`, or a negative number if the bytes there are not one.
int64_t character_length(std::string_view text, size_t offset) {
  utf8proc_int32_t character = 0;
  return utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data() + offset),
                          static_cast<utf8proc_ssize_t>(text.size() - offset), &character);
}

utf8proc_category_t category_of(char32_t character) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(stand_in(character)));
}

// A character that the system's utf8proc joins to its neighbours as `tokenizers` joins this one. Only the
// marks of Unicode 17 that are short enough to matter to the Precompiled normalizer are known.
utf8proc_int32_t grapheme_stand_in(char32_t character) {
  const bool is_newest_mark =
      (character >= 0x1ACF && character <= 0x1ADD) || (character >= 0x1AE0 && character <= 0x1AEB);
  return static_cast<utf8proc_int32_t>(is_newest_mark ? U'\u0301' : stand_in(character));
}

}  // namespace

size_t find_invalid_utf8(std::string_view text) {
  for (size_t offset = 0; offset < text.size();) {
    const int64_t length = (text[offset] & 0x80) == 0 ? 1 : character_length(text, offset);
    if (length < 0) return offset;
    offset += length;
  }
  return std::string_view::npos;
}

std::string excerpt(std::string_view bytes, size_t limit) {
  std::string shown;
  for (size_t offset = 0; offset < bytes.size();) {
    if (shown.size() >= limit) return shown + "...";
    const auto byte = static_cast<unsigned char>(bytes[offset]);
    const int64_t length = character_length(bytes, offset);
    const bool printable = length > 0 && byte >= 0x20 && byte != 0x7F;
    shown += printable ? std::string(bytes.substr(offset, length)) : fmt::format("\\x{:02X}", byte);
    offset += printable ? length : 1;
  }
  return shown;
}

char32_t previous_character(std::string_view text, size_t& offset) {
  --offset;
  while ((text[offset] & 0xC0) == 0x80) --offset;
  size_t start = offset;
  return next_character(text, start);
}

void append_character(std::string& text, char32_t character) {
  if (character < 0x80) return text.push_back(static_cast<char>(character));
  utf8proc_uint8_t bytes[4];
  const utf8proc_ssize_t length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(character), bytes);
  text.append(reinterpret_cast<const char*>(bytes), length);
}

void append_lowercase(char32_t character, std::string& text) {
  // The one letter whose lower case is two characters.
  if (character == 0x130) {
    text += "i\u0307";
    return;
  }
  append_character(text, utf8proc_tolower(static_cast<utf8proc_int32_t>(newest_lowercase(character))));
}

int64_t count_characters(std::string_view text) {
  return std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xC0) != 0x80; });
}

size_t start_of_spaces(std::string_view text, size_t offset, size_t lowest) {
  for (size_t probe = offset; probe > lowest && is_space(previous_character(text, probe));) offset = probe;
  return std::max(offset, lowest);
}

size_t end_of_spaces(std::string_view text, size_t offset) {
  for (size_t probe = offset; probe < text.size() && is_space(next_character(text, probe));) offset = probe;
  return offset;
}

size_t end_of_grapheme(std::string_view text, size_t offset) {
  utf8proc_int32_t state = 0;
  char32_t previous = next_character(text, offset);
  for (size_t probe = offset; probe < text.size(); offset = probe) {
    const char32_t character = next_character(text, probe);
    if (previous < 0x80 && character < 0x80 && previous != '\r') break;
    if (utf8proc_grapheme_break_stateful(grapheme_stand_in(previous), grapheme_stand_in(character), &state))
      break;
    previous = character;
  }
  return offset;
}

bool is_space(char32_t character) {
  if ((character >= '\t' && character <= '\r') || character == 0x85) return true;
  const utf8proc_category_t category = category_of(character);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

bool is_numeric(char32_t character) {
  if (character < 0x80) return character >= '0' && character <= '9';
  const utf8proc_category_t category = category_of(character);
  return (category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO) ||
         is_newest_number(character);
}

bool is_word_character(char32_t character) {
  const auto within = [&](char32_t first, char32_t last) { return first <= character && character <= last; };
  // The joiners, and the circled and squared letters, which are alphabetic symbols.
  if (within(0x200C, 0x200D) || within(0x24B6, 0x24E9) || within(0x1F130, 0x1F149) ||
      within(0x1F150, 0x1F169) || within(0x1F170, 0x1F189)) {
    return true;
  }
  // From LU to NL lie the letters, the marks, the decimal digits and the letter-like numbers.
  const utf8proc_category_t category = category_of(character);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC;
}

bool is_control(char32_t character) {
  const utf8proc_category_t category = category_of(character);
  return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CO ||
         (category == UTF8PROC_CATEGORY_CF && !is_late_format(character));
}

bool is_punctuation(char32_t character) {
  const utf8proc_category_t category = category_of(character);
  // Symbols run on from the punctuation, as far as SO.
  const utf8proc_category_t last = character < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO;
  return was_punctuation(character, category >= UTF8PROC_CATEGORY_PC && category <= last);
}

bool is_mark(char32_t character) {
  const utf8proc_category_t category = category_of(character);
  return was_mark(character, category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME);
}

bool is_nonspacing_mark(char32_t character) {
  return was_nonspacing_mark(character, category_of(character) == UTF8PROC_CATEGORY_MN);
}

}  // namespace troupe::tokenizer
