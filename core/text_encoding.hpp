// Turns text as editors and spreadsheets save it into one form: valid UTF-8 without zeros or byte-order
// marks, in which every line ends with \n. The encoding is that of the byte-order mark, or else UTF-8.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace troupe {

// Throws InputError as read_file does, and naming file:line and the cause, for bytes that are not such text.
std::string read_text_file(const std::filesystem::path& path, size_t most_bytes = SIZE_MAX);

// Decodes as read_text_file does, for bytes that come in blocks of any size.
class TextDecoder {
 public:
  // `start` holds the first 4 bytes or more, if there are so many. They must still be decoded.
  explicit TextDecoder(std::string_view start);

  // Appends to `text`, as far as the first fault.
  void decode(std::string_view bytes, bool is_last, std::string& text);

  // What is wrong right after the text so far, and a way out; or empty.
  const std::string& fault() const { return fault_; }

 private:
  void append_plainly(std::string_view characters, std::string& text);

  std::string_view encoding_;
  std::unique_ptr<void, int (*)(void*)> converter_;
  std::string pending_;  // The start of a character.
  char previous_ = '\n';
  std::string fault_;
};

// The nearest offset, at or before this one, at which UTF-8 can be cut.
inline size_t start_of_character(std::string_view text, size_t offset) {
  if (offset >= text.size()) return text.size();
  while (offset > 0 && (text[offset] & 0xC0) == 0x80) --offset;
  return offset;
}

}  // namespace troupe
