#include "io/data/row_places.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

namespace troupe {

void RowPlaces::add(const std::filesystem::path& file, int64_t line) {
  const bool is_new_file = files_.empty() || files_.back().native() != file.native();
  if (is_new_file) files_.push_back(file);
  if (is_new_file || line - runs_.back().first_line != rows_ - runs_.back().first_row)
    runs_.push_back({rows_, line, files_.size() - 1});
  ++rows_;
}

std::string RowPlaces::describe(std::vector<int64_t> rows) const {
  constexpr size_t most_named = 64;
  const size_t unnamed = rows.size() - std::min(rows.size(), most_named);
  std::ranges::sort(rows);
  rows.resize(rows.size() - unnamed);
  std::string text;
  std::optional<size_t> file;
  for (const int64_t row : rows) {
    const Run& run = *(std::ranges::upper_bound(runs_, row, {}, &Run::first_row) - 1);
    text += file == run.file ? ", " : fmt::format("{}{}:", file ? "; " : "", files_[run.file].string());
    text += std::to_string(run.first_line + row - run.first_row);
    file = run.file;
  }
  return unnamed > 0 ? fmt::format("{} and {} more", text, unnamed) : text;
}

}  // namespace troupe
