// Steps through UTF-8 and classifies characters as the `tokenizers` library does.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace troupe::tokenizer {

// The offset of the first byte that is not valid UTF-8, or npos.
size_t find_invalid_utf8(std::string_view text);

// The start of any bytes, as one line of valid UTF-8 for a message.
std::string excerpt(std::string_view bytes, size_t limit = 60);

// The rest need valid UTF-8.

// Reads the character at `offset` and moves past it.
inline char32_t next_character(std::string_view text, size_t& offset) {
  const auto lead = static_cast<unsigned char>(text[offset++]);
  if (lead < 0x80) return lead;
  const int trailing = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
  char32_t character = lead & (0x3F >> trailing);
  for (int i = 0; i < trailing; ++i) character = character << 6 | (text[offset++] & 0x3F);
  return character;
}

// Reads the character that ends at `offset` and moves to its start.
char32_t previous_character(std::string_view text, size_t& offset);

void append_character(std::string& text, char32_t character);

// Looks at no neighbour, so a final sigma is a plain one.
void append_lowercase(char32_t character, std::string& text);

int64_t count_characters(std::string_view text);

// The ends of the white space that ends, or starts, at `offset`.
size_t start_of_spaces(std::string_view text, size_t offset, size_t lowest);
size_t end_of_spaces(std::string_view text, size_t offset);

// The end of the extended grapheme cluster that starts at `offset`, which must lie within the text.
size_t end_of_grapheme(std::string_view text, size_t offset);

bool is_space(char32_t character);
bool is_numeric(char32_t character);
bool is_word_character(char32_t character);
bool is_control(char32_t character);      // Format and private-use characters too.
bool is_punctuation(char32_t character);  // ASCII's symbols too.
bool is_mark(char32_t character);
bool is_nonspacing_mark(char32_t character);

}  // namespace troupe::tokenizer
