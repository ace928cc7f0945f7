// Saves text as other systems do, without the library that reads it.
#pragma once

#include <string>
#include <string_view>

namespace troupe::test {

struct TextForm {
  int unit_bytes = 1;  // Of UTF-8, UTF-16 or UTF-32.
  bool big_endian = false;
  bool with_mark = false;  // For UTF-8. The others always have one.
  std::string line_end = "\n";
};

// `text` is valid UTF-8.
inline std::string saved_as(std::string_view text, const TextForm& form) {
  std::string narrow = form.with_mark || form.unit_bytes > 1 ? "\xEF\xBB\xBF" : "";
  for (const char byte : text) narrow += byte == '\n' ? form.line_end : std::string(1, byte);
  if (form.unit_bytes == 1) return narrow;
  std::string bytes;
  const auto put = [&](char32_t unit) {
    for (int byte = 0; byte < form.unit_bytes; ++byte)
      bytes += static_cast<char>(unit >> 8 * (form.big_endian ? form.unit_bytes - 1 - byte : byte));
  };
  for (size_t offset = 0; offset < narrow.size();) {
    char32_t character = static_cast<unsigned char>(narrow[offset++]);
    const int trailing = character < 0x80 ? 0 : character < 0xE0 ? 1 : character < 0xF0 ? 2 : 3;
    if (trailing > 0) character &= 0x3F >> trailing;
    for (int byte = 0; byte < trailing; ++byte) character = character << 6 | (narrow[offset++] & 0x3F);
    if (form.unit_bytes == 2 && character > 0xFFFF) {
      put(0xD800 + ((character - 0x10000) >> 10));
      character = 0xDC00 + (character & 0x3FF);
    }
    put(character);
  }
  return bytes;
}

}  // namespace troupe::test
