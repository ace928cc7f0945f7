// Cuts data files into records, each the JSON text of one row. docs/data-files.md has the formats.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace troupe {

// For each column of class ids that a file names the classes of.
using ClassNames = std::map<std::string, std::vector<std::string>, std::less<>>;

struct Record {
  std::string json;
  const std::filesystem::path* file = nullptr;  // The reader owns it.
  int64_t line = 0;                             // Where it starts, from 1. Parquet and Arrow have none.
  int64_t number = 0;  // Among the file's rows, from 1, where the line alone would not find it.
  std::shared_ptr<const ClassNames> class_names;  // May be null.

  // file:line, file:line (row 7) or file (row 7)
  std::string place() const;
};

struct ReadingOptions {
  // Those that the user has named. They help to tell a table's header from a title.
  std::vector<std::string> column_names;
  // A Parquet or Arrow file's other columns are not read. Empty for all.
  std::function<bool(const std::string& name)> needs_column;
  std::filesystem::path arrow_module;
  // Results will be matched to rows by position, so a table's row of empty cells cannot just be skipped.
  bool keeps_positions = false;
};

// Reads files one after another, holding one row and a few blocks of one file at a time.
class RecordReader {
 public:
  explicit RecordReader(std::vector<std::filesystem::path> files, ReadingOptions options = {});
  ~RecordReader();

  // Of the files as they are stored.
  int64_t bytes_total() const { return bytes_total_; }
  int64_t bytes_done() const;

  // Throws InputError on reaching a fault in a file, or the end of a text file that had no row.
  std::optional<Record> next();

 private:
  struct Cursor;

  const std::vector<std::filesystem::path> files_;
  const ReadingOptions options_;
  int64_t bytes_total_ = 0;
  int64_t bytes_before_ = 0;  // The current file.
  size_t current_ = 0;
  std::unique_ptr<Cursor> cursor_;
};

}  // namespace troupe
