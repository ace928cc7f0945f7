#include "io/tokenizer/unicode.hpp"

#include <fmt/core.h>
#include <utf8proc.h>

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
  utf8proc_uint8_t bytes[4];
  const utf8proc_ssize_t length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(character), bytes);
  text.append(reinterpret_cast<const char*>(bytes), length);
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

}  // namespace troupe::tokenizer
