#include "io/data/files/table_layout.hpp"

#include <algorithm>
#include <optional>
#include <set>
#include <tuple>

namespace troupe {
namespace {

// The header is among the first so many rows that are not blank.
constexpr size_t rows_searched = 32;

using Names = std::set<std::string>;

// The main columns of the formats in formats/, and those that the user has named.
Names known_names(const std::vector<std::string>& column_names) {
  Names names{"text",        "text_pair", "prompt",    "completion", "messages",   "conversations",
              "instruction", "input",     "output",    "input_ids",  "labels",     "label",
              "sentence",    "sentence1", "sentence2", "premise",    "hypothesis", "question",
              "question1",   "question2", "chosen",    "rejected"};
  for (const std::string& name : column_names) names.insert(folded(name));
  names.erase("");
  return names;
}

struct SampleRow {
  int64_t line = 0;
  Cells cells;
};

// The last row may be cut short.
std::vector<SampleRow> split(std::string_view sample, const Dialect& dialect, size_t most) {
  std::vector<SampleRow> rows;
  bool goes_on = false;
  for (int64_t line = 1; !sample.empty() && (goes_on || rows.size() < most); ++line) {
    if (!goes_on) rows.push_back({line, Cells(dialect)});
    const std::string_view text = sample.substr(0, sample.find('\n'));
    sample.remove_prefix(std::min(text.size() + 1, sample.size()));
    rows.back().cells.add_line(text);
    goes_on = rows.back().cells.is_open();
    if (!goes_on && rows.back().cells.is_blank()) rows.pop_back();
  }
  return rows;
}

TableLayout with_header(const SampleRow& row, char separator, const Names& known) {
  TableLayout layout{{separator, row.cells.is_spaced_throughout()}, row.line};
  for (const std::string& value : row.cells.values()) {
    layout.columns += trimmed(value).empty() ? 0 : 1;
    layout.known_columns += known.contains(folded(value)) ? 1 : 0;
  }
  // pandas leaves the name of its index out.
  const std::vector<std::string>& values = row.cells.values();
  layout.has_separator = values.size() > 1;
  if (layout.has_separator && values[0].empty() && !values[1].empty()) ++layout.columns;
  return layout;
}

// A wrong choice shows at once, since the columns that the job needs are then missing.
TableLayout find_header(std::string_view sample, char separator, const Names& known, int64_t first_line) {
  std::vector<TableLayout> rows;
  for (const SampleRow& row : split(sample, {separator, true}, rows_searched)) {
    if (row.line >= first_line && !row.cells.has_text_after_quote())
      rows.push_back(with_header(row, separator, known));
  }
  std::optional<TableLayout> header;
  int64_t widest = 0;
  for (const TableLayout& row : rows) {
    // Titles and notes are narrower than the header, and data that reads like a name is no wider.
    const bool is_wider = row.columns > widest;
    const int64_t to_beat = header && header->columns > 1 ? header->known_columns : 0;
    const bool is_better =
        is_wider ? row.known_columns > to_beat : !header && row.known_columns > (widest == 1 ? 0 : 1);
    if (is_better) header = row;
    widest = std::max(widest, row.columns);
  }
  for (const TableLayout& row : rows) {
    if (!header && 2 * row.columns > widest) header = row;
  }
  return header.value_or(TableLayout{{separator}, first_line});
}

// In the rows below the header that are as wide as it is.
int64_t cells_that_fit(std::string_view sample, const TableLayout& layout) {
  size_t width = 0;
  int64_t cells = 0;
  for (const SampleRow& row : split(sample, layout.dialect, 2 * rows_searched)) {
    if (row.cells.values().size() == width) cells += layout.columns;
    if (row.line == layout.header_line) width = row.cells.values().size();
  }
  return cells;
}

// Excel's way to state it: a first line such as sep=;
std::optional<char> declared_separator(std::string_view sample) {
  std::string_view line = sample.substr(0, sample.find('\n'));
  if (line.starts_with('"')) line.remove_prefix(1);
  if (line.size() < 5 || folded(line.substr(0, 4)) != "sep=" || (line[4] & 0x80) != 0) return std::nullopt;
  return line[4];
}

// Many files with tabs are written with no quoting at all, and a cell may then start with a quote.
bool lacks_quoting(std::string_view sample, const TableLayout& layout) {
  const auto body = [&](bool quoted) {
    std::vector<SampleRow> rows = split(sample, {layout.dialect.separator, false, quoted}, sample.size());
    std::erase_if(rows, [&](const SampleRow& row) { return row.line < layout.header_line; });
    return rows;
  };
  if (std::ranges::none_of(body(true), [](const SampleRow& row) { return row.cells.has_text_after_quote(); }))
    return false;
  const std::vector<SampleRow> plain = body(false);
  return !plain.empty() && std::all_of(plain.begin(), plain.end() - 1, [&](const SampleRow& row) {
    return row.cells.values().size() == plain.front().cells.values().size();
  });
}

}  // namespace

TableLayout find_table_layout(std::string_view sample, char usual_separator,
                              const std::vector<std::string>& column_names) {
  const Names known = known_names(column_names);
  if (const std::optional<char> separator = declared_separator(sample))
    return find_header(sample, *separator, known, 2);
  const auto merit = [&](const TableLayout& layout) {
    return std::tuple(layout.known_columns > 0, layout.known_columns > 0 || layout.columns > 1,
                      cells_that_fit(sample, layout), -layout.header_line);
  };
  TableLayout best = find_header(sample, usual_separator, known, 1);
  for (const char separator : {'\t', ',', ';', '|'}) {
    const TableLayout layout = find_header(sample, separator, known, 1);
    if (layout.has_separator && merit(layout) > merit(best)) best = layout;
  }
  if (best.dialect.separator == '\t') best.dialect.quoted = !lacks_quoting(sample, best);
  return best;
}

}  // namespace troupe
