// The text of a data file, as TextDecoder gives it, with the number of the line. It holds about two blocks.
#pragma once

#include <optional>

#include "core/text_encoding.hpp"
#include "io/data/files/byte_source.hpp"

namespace troupe {

class TextSource {
 public:
  // A quote that is never closed must not draw the whole file into memory.
  static constexpr size_t largest_row = 256 << 20;

  // Throws InputError if the file is of a foreign format.
  explicit TextSource(std::filesystem::path path);

  // The text ahead: at least so many bytes, if there are. It is empty at the end, and lasts until the next
  // call. A fault in the file is thrown as an InputError when all the text before it has been skipped.
  std::string_view peek(size_t least = 1);
  void skip(size_t bytes);

  // Without its line end.
  std::optional<std::string> read_line();

  int64_t line() const { return line_; }
  int64_t bytes_done() const;

  // Throws InputError, naming file:line.
  [[noreturn]] void refuse(int64_t line, std::string_view reason) const;

 private:
  const std::filesystem::path path_;
  ByteSource bytes_;
  std::optional<TextDecoder> decoder_;
  std::string text_;
  size_t used_ = 0;
  int64_t line_ = 1;
};

}  // namespace troupe
