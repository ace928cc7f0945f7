// Where in the user's files each row of a store came from.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "io/data/files/record_reader.hpp"

namespace troupe {

class RowPlaces {
 public:
  // Rows are added in order.
  void add(const Record& record);

  // As bytes, and back. Decoding other bytes throws RunError.
  std::string encode() const;
  static RowPlaces decode(std::string_view bytes);

  // "a.jsonl:3, 4, 9; b.jsonl:1", and a count of the rest if there are many.
  std::string describe(std::vector<int64_t> rows) const;

 private:
  // Rows on consecutive lines, or with consecutive numbers on one line.
  struct Run {
    int64_t first_row = 0;
    int64_t first_line = 0;
    int64_t first_number = 0;  // As in Record.
    size_t file = 0;

    int64_t line_of(int64_t row) const { return first_line + (first_number > 0 ? 0 : row - first_row); }
    int64_t number_of(int64_t row) const { return first_number > 0 ? first_number + row - first_row : 0; }
  };

  std::vector<std::filesystem::path> files_;
  std::vector<Run> runs_;
  int64_t rows_ = 0;
};

}  // namespace troupe
