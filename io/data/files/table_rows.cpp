#include "io/data/files/table_rows.hpp"

#include <fmt/core.h>

#include <map>
#include <nlohmann/json.hpp>

#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

constexpr std::string_view how_to_quote = R"(put the cell in quotes, and write each quote within it as "")";

std::string quoted_cell(std::string_view text) { return nlohmann::json(text).dump(); }

// Takes at once the whole lines that an open cell goes on over, and returns their bytes.
size_t add_lines_without_quote(TextSource& text, Cells& cells) {
  const std::string_view ahead = text.peek();
  const size_t end = ahead.substr(0, ahead.find('"')).rfind('\n');
  if (end == std::string_view::npos) return 0;
  cells.add_line(ahead.substr(0, end));
  text.skip(end + 1);
  return end + 1;
}

}  // namespace

std::optional<Record> TableRows::next() {
  if (header_.empty()) read_header();
  while (const std::optional<Cells> cells = read_cells()) {
    const std::vector<std::string>& values = cells->values();
    // Files that were joined with cat repeat their header.
    if (keys_.size() > 1 && values == header_) continue;
    check_width(values);
    std::string json;
    for (size_t column = 0; column < keys_.size(); ++column)
      json += fmt::format("{}{}:{}", column == 0 ? '{' : ',', keys_[column], quoted_cell(values[column]));
    return Record{.json = std::move(json) + '}', .line = row_line_};
  }
  return std::nullopt;
}

std::optional<Cells> TableRows::read_cells() {
  int64_t empty_row = 0;  // The line of one that has only separators.
  while (!text_.peek().empty()) {
    row_line_ = text_.line();
    const bool is_quoted = text_.peek().starts_with('"');
    Cells cells(layout_.dialect);
    for (size_t bytes = 0; bytes == 0 || cells.is_open();) {
      if (cells.is_open()) bytes += add_lines_without_quote(text_, cells);
      const int64_t number = text_.line();
      const std::optional<std::string> line = text_.read_line();
      if (line) bytes += line->size() + 1;
      if (!line || bytes > TextSource::largest_row) {
        text_.refuse(row_line_, fmt::format("a quote in this row is not closed {}; {}",
                                            line ? fmt::format("within {} MiB", TextSource::largest_row >> 20)
                                                 : "when the file ends, which may have been cut short",
                                            how_to_quote));
      }
      cells.add_line(*line);
      if (cells.values().size() > Cells::most)
        text_.refuse(
            row_line_,
            fmt::format(
                "this row has more than the limit of {} cells; remove the columns that are not needed",
                Cells::most));
      if (cells.has_text_after_quote()) {
        text_.refuse(row_line_,
                     fmt::format("a cell goes on after its closing quote{}; {}",
                                 number > row_line_ ? fmt::format(" on line {}", number) : "", how_to_quote));
      }
    }
    const bool counts = keeps_positions_ && !keys_.empty();
    if (cells.is_blank() && !(counts && is_quoted)) {
      if (counts && cells.values().size() > 1) empty_row = row_line_;
      continue;
    }
    if (empty_row > 0)
      text_.refuse(empty_row,
                   "this row's cells are all empty, so it is unclear whether it should get a prediction; "
                   "remove it or fill it");
    return cells;
  }
  return std::nullopt;
}

void TableRows::read_header() {
  while (text_.line() < layout_.header_line && text_.read_line()) {
  }
  const std::optional<Cells> cells = read_cells();
  if (!cells) return;
  header_ = cells->values();
  size_t named = header_.size();
  while (trimmed(header_[named - 1]).empty()) --named;
  std::map<std::string, size_t> seen;
  for (size_t column = 0; column < named; ++column) {
    std::string name(trimmed(header_[column]));
    if (name.empty()) name = fmt::format("Unnamed: {}", column);
    // pandas calls its index so when it reads it back, and writes a new one before it.
    if (const auto [first, is_new] = seen.emplace(folded(name), column);
        !is_new && !name.starts_with("Unnamed: ")) {
      text_.refuse(row_line_, fmt::format("columns {} and {} of the header are both called '{}'; rename one",
                                          first->second + 1, column + 1, tokenizer::excerpt(name)));
    }
    keys_.push_back(quoted_cell(name));
  }
}

// A spreadsheet that has met a row which is too long pads the header, so a value there counts as one too
// many.
void TableRows::check_width(const std::vector<std::string>& values) const {
  size_t width = values.size();
  if (width <= header_.size()) {
    while (width > keys_.size() && trimmed(values[width - 1]).empty()) --width;
  }
  if (width == keys_.size()) return;
  const char separator = layout_.dialect.separator;
  text_.refuse(
      row_line_,
      fmt::format("this row has {} cell{}, the last of them '{}', but the header on line {} names {}; "
                  "put quotes around a cell that holds {} or a line break, and give each column one cell",
                  width, width == 1 ? "" : "s", tokenizer::excerpt(values[width - 1], 40),
                  layout_.header_line, keys_.size(),
                  separator == '\t' ? "a tab" : fmt::format("'{}'", tokenizer::excerpt({&separator, 1}))));
}

}  // namespace troupe
