#include "io/data/batches/row_places.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "core/error.hpp"

namespace troupe {

void RowPlaces::add(const Record& record) {
  const bool is_new_file = files_.empty() || files_.back().native() != record.file->native();
  if (is_new_file) files_.push_back(*record.file);
  if (is_new_file || runs_.back().line_of(rows_) != record.line ||
      runs_.back().number_of(rows_) != record.number)
    runs_.push_back({rows_, record.line, record.number, files_.size() - 1});
  ++rows_;
}

// Each path ends in a zero, and one more comes before the runs.
std::string RowPlaces::encode() const {
  std::string bytes;
  for (const std::filesystem::path& file : files_) bytes += file.string() + '\0';
  bytes += '\0';
  return bytes.append(reinterpret_cast<const char*>(runs_.data()), runs_.size() * sizeof(Run));
}

RowPlaces RowPlaces::decode(std::string_view bytes) {
  RowPlaces places;
  for (size_t end = bytes.find('\0'); end != 0; end = bytes.find('\0')) {
    if (end == std::string_view::npos) throw RunError("the places of the rows are cut short");
    places.files_.emplace_back(bytes.substr(0, end));
    bytes.remove_prefix(end + 1);
  }
  std::vector<Run>& runs = places.runs_;
  runs.resize((bytes.size() - 1) / sizeof(Run));
  std::ranges::copy(bytes.substr(1, runs.size() * sizeof(Run)), reinterpret_cast<char*>(runs.data()));
  if (runs.empty() || runs[0].first_row != 0 ||
      std::ranges::max(runs, {}, &Run::file).file >= places.files_.size())
    throw RunError("the places of the rows are damaged");
  return places;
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
    if (run.first_line == 0) {
      text += fmt::format("row {}", run.number_of(row));
    } else {
      text += std::to_string(run.line_of(row));
      if (run.first_number > 0) text += fmt::format(" (row {})", run.number_of(row));
    }
    file = run.file;
  }
  return unnamed > 0 ? fmt::format("{} and {} more", text, unnamed) : text;
}

}  // namespace troupe
