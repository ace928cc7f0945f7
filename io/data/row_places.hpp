// Where in the user's files each row of a store came from.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace troupe {

class RowPlaces {
 public:
  // Rows are added in order.
  void add(const std::filesystem::path& file, int64_t line);

  // "a.jsonl:3, 4, 9; b.jsonl:1", and a count of the rest if there are many.
  std::string describe(std::vector<int64_t> rows) const;

 private:
  // Rows on consecutive lines.
  struct Run {
    int64_t first_row = 0;
    int64_t first_line = 0;
    size_t file = 0;
  };

  std::vector<std::filesystem::path> files_;
  std::vector<Run> runs_;
  int64_t rows_ = 0;
};

}  // namespace troupe
