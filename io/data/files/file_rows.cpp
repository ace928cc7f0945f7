#include "io/data/files/file_rows.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/error.hpp"
#include "io/data/files/table_rows.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

// Cuts JSON text into rows: objects one after another, on any number of lines each, or one array of them. It
// follows only strings and brackets, and leaves the rest of the syntax to whoever parses a row.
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

// Finds the end of one object. A broken one is given up as soon as that shows, so that it does not take the
// rows after it along.
struct ObjectScanner {
  enum class State { open, closed, line_ends_in_string, next_row_begins };

  // Returns how much of the text belongs to the object.
  size_t scan(std::string_view text) {
    for (size_t offset = 0; offset < text.size(); ++offset) {
      in_string ? step_in_string(text[offset]) : step(text[offset]);
      if (state != State::open) return state == State::closed ? offset + 1 : offset;
    }
    return text.size();
  }

  void step_in_string(char byte) {
    if (byte == '\n') state = State::line_ends_in_string;
    if (byte == '"' && !escaped) in_string = false;
    escaped = byte == '\\' && !escaped;
  }

  void step(char byte) {
    if (byte == ' ' || byte == '\t' || byte == '\n') {
      starts_line = starts_line || byte == '\n';
      return;
    }
    if (byte == '{' && starts_line && last != ':' && last != ',' && last != '[')
      state = State::next_row_begins;
    if (byte == '{' || byte == '[') ++depth;
    if ((byte == '}' || byte == ']') && --depth == 0) state = State::closed;
    in_string = byte == '"';
    starts_line = false;
    last = byte;
  }

  State state = State::open;
  int64_t depth = 0;
  bool in_string = false;
  bool escaped = false;
  bool starts_line = false;
  char last = 0;  // Outside strings, and not white space.
};

std::optional<Record> JsonRows::next() {
  const auto take = [&](char mark) {
    const bool is_there = next_mark() == mark;
    if (is_there) text_.skip(1);
    return is_there;
  };
  if (rows_ == 0 && array_ == Array::none && take('[')) {
    array_ = Array::open;
    last_start_ = text_.line();
  }
  if (rows_ > 0) take(',');
  if (array_ == Array::open && take(']')) array_ = Array::closed;
  const char mark = next_mark();
  const int64_t line = text_.line();
  if (mark == 0 && array_ == Array::open)
    text_.refuse(line,
                 "the file ends before its JSON array does, so it was cut short; copy or save it again");
  if (mark == 0) return std::nullopt;
  if (array_ == Array::closed)
    text_.refuse(line,
                 "more follows the JSON array; a file holds one array of rows, or one object for each row");
  if (mark != '{') refuse_other_than_object();
  ++rows_;
  const bool shares_line = std::exchange(last_start_, line) == line;
  return Record{.json = read_object(), .line = line, .number = shares_line ? rows_ : 0};
}

char JsonRows::next_mark() {
  for (std::string_view ahead = text_.peek(); !ahead.empty(); ahead = text_.peek()) {
    const size_t start = std::min(ahead.find_first_not_of(" \t\n"), ahead.size());
    text_.skip(start);
    if (start < ahead.size()) return ahead[start];
  }
  return 0;
}

std::string JsonRows::read_object() {
  using State = ObjectScanner::State;
  const int64_t first_line = text_.line();
  ObjectScanner scanner;
  std::string json;
  for (std::string_view ahead; scanner.state == State::open && !(ahead = text_.peek()).empty();) {
    const size_t taken = scanner.scan(ahead);
    if (json.size() + taken > TextSource::largest_row) {
      text_.refuse(first_line,
                   fmt::format("this row is longer than the limit of {} MiB; if it wraps a list of "
                               "rows, save that list alone, as with `jq -c '.data[]'`",
                               TextSource::largest_row >> 20));
    }
    json += ahead.substr(0, taken);
    text_.skip(taken);
  }
  if (scanner.state == State::closed) return json;
  if (scanner.state == State::line_ends_in_string) {
    text_.refuse(text_.line(), R"(not valid JSON: the line ends within a string; close it, and write a line )"
                               R"(break in it as \n and a quote as \")");
  }
  text_.refuse(first_line,
               fmt::format("not valid JSON: row {} is not closed {}; complete or remove it", rows_,
                           scanner.state == State::open
                               ? "when the file ends"
                               : fmt::format("when another begins on line {}", text_.line())));
}

void JsonRows::refuse_other_than_object() {
  std::string_view line = text_.peek(64);
  line = line.substr(0, line.find('\n'));
  std::string_view cause = R"(a row is an object, such as {"text": "..."})";
  if (line.starts_with("//") || line.starts_with("/*") || line.starts_with('#')) {
    cause = "JSON has no comments, so remove it";
  } else if (line.starts_with('[')) {
    cause = R"(that is a list, and a row is an object, such as {"messages": [...]})";
  } else if (rows_ == 0 && array_ == Array::none) {
    cause = "if the file is CSV, TSV or plain text, give it the extension .csv, .tsv or .txt";
  }
  text_.refuse(text_.line(), fmt::format("found `{}` where a JSON object should start; {}",
                                         tokenizer::excerpt(line, 40), cause));
}

constexpr size_t sample_bytes = 1 << 16;

class LineRows : public FileRows {
 public:
  explicit LineRows(TextSource& text) : text_(text) {}

  std::optional<Record> next() override {
    for (int64_t number = text_.line(); const std::optional<std::string> line = text_.read_line(); ++number) {
      if (!trimmed(*line).empty())
        return Record{.json = nlohmann::json{{"text", *line}}.dump(), .line = number};
    }
    return std::nullopt;
  }

 private:
  TextSource& text_;
};

std::string extension_of(const std::filesystem::path& path) {
  const std::filesystem::path name = folded(path.filename().string());
  return (name.extension() == ".gz" ? name.stem() : name).extension();
}

// Prose may start with a bracket too.
bool starts_with_json_row(std::string_view text) {
  const auto take = [&](char mark) {
    text = trimmed(text);
    const bool is_there = text.starts_with(mark);
    if (is_there) text.remove_prefix(1);
    return is_there;
  };
  take('[');
  return take('{') && take('"');
}

}  // namespace

std::unique_ptr<FileRows> open_rows(const std::filesystem::path& path, TextSource& text,
                                    const ReadingOptions& options) {
  const std::string extension = extension_of(path);
  const std::string_view sample = text.peek(sample_bytes);
  const std::string_view start = trimmed(sample);
  const bool is_text = extension == ".txt" || extension == ".text";
  if (start.starts_with("```") && !is_text)
    text.refuse(1, "the file starts with a Markdown code fence; remove the lines with ```");
  if (starts_with_json_row(start) || extension.starts_with(".json") || extension == ".ndjson")
    return std::make_unique<JsonRows>(text);

  const bool is_tabbed = extension == ".tsv" || extension == ".tab";
  const TableLayout layout = find_table_layout(sample, is_tabbed ? '\t' : ',', options.column_names);
  // Excel gives the name .txt to tables with tabs.
  const bool has_header = layout.header_line == 1 && layout.columns > 1 &&
                          layout.known_columns >= (layout.dialect.separator == '\t' ? 1 : 2);
  if (extension == ".csv" || is_tabbed || has_header)
    return std::make_unique<TableRows>(text, layout, options.keeps_positions);
  if (is_text) return std::make_unique<LineRows>(text);
  if (start.empty() || start.starts_with('{') || start.starts_with('['))
    return std::make_unique<JsonRows>(text);
  throw InputError(
      "neither the name nor the start of {} tells its format; give it the extension .jsonl, .json, .csv, "
      ".tsv or .txt, or move it away if it holds no rows",
      path.string());
}

}  // namespace troupe
