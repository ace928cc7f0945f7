// Cuts the bytes of data files into records, without looking inside them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/file.hpp"

namespace troupe {

struct Record {
  std::string json;
  const std::filesystem::path* file = nullptr;  // The reader owns it.
  int64_t line = 0;                             // From 1.

  // file:line
  std::string place() const;
};

// Reads JSON Lines files one after another, holding one block of one file at a time.
class RecordReader {
 public:
  explicit RecordReader(std::vector<std::filesystem::path> files);

  int64_t bytes_total() const { return bytes_total_; }
  int64_t bytes_done() const { return bytes_done_; }

  // The next line that is not blank. Throws InputError on reaching the end of a file that had none.
  std::optional<Record> next();

 private:
  // Returns false at the end of the open file.
  bool read_line(std::string& line);

  std::vector<std::filesystem::path> files_;
  int64_t bytes_total_ = 0;
  int64_t bytes_done_ = 0;
  size_t current_ = 0;

  struct Cursor {
    File file;
    int64_t size = file.size();
    int64_t offset = 0;  // Of the byte after the block.
    std::string block{};
    size_t used = 0;  // Bytes of the block.
    int64_t line = 0;
    bool has_records = false;
  };
  std::optional<Cursor> cursor_;
};

}  // namespace troupe
