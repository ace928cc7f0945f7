// Cuts data files into records, each the JSON text of one row. docs/data-files.md has the formats.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace troupe {

struct Record {
  std::string json;
  const std::filesystem::path* file = nullptr;  // The reader owns it.
  int64_t line = 0;                             // Where it starts, from 1.
  int64_t number = 0;  // Among the file's rows, from 1, where the line alone would not find it.

  // file:line, or file:line (row 7)
  std::string place() const;
};

// Reads files one after another, holding one row and a few blocks of one file at a time.
class RecordReader {
 public:
  // `column_names` are those that the user has named. They help to tell a table's header from a title.
  explicit RecordReader(std::vector<std::filesystem::path> files, std::vector<std::string> column_names = {});
  ~RecordReader();

  // Of the files as they are stored.
  int64_t bytes_total() const { return bytes_total_; }
  int64_t bytes_done() const;

  // Throws InputError on reaching a fault in a file, or the end of one that had no row.
  std::optional<Record> next();

 private:
  struct Cursor;

  const std::vector<std::filesystem::path> files_;
  const std::vector<std::string> column_names_;
  int64_t bytes_total_ = 0;
  int64_t bytes_before_ = 0;  // The current file.
  size_t current_ = 0;
  std::unique_ptr<Cursor> cursor_;
};

}  // namespace troupe
