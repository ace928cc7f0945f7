// Cuts JSON text into rows: objects one after another, on any number of lines each, or one array of them. It
// follows only strings and brackets, and leaves the rest of the syntax to whoever parses a row.
#pragma once

#include "io/data/files/file_rows.hpp"

namespace troupe {

class JsonRows : public FileRows {
 public:
  explicit JsonRows(TextSource& text) : text_(text) {}

  std::optional<Record> next() override;

 private:
  // Skips white space. Returns zero at the end.
  char next_mark();

  std::string read_object();
  [[noreturn]] void refuse_other_than_object();

  TextSource& text_;
  enum class Array { none, open, closed } array_ = Array::none;
  int64_t rows_ = 0;
  int64_t last_start_ = 0;  // The line of the last row, or of the array.
};

}  // namespace troupe
