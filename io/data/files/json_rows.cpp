#include "io/data/files/json_rows.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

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

}  // namespace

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

}  // namespace troupe
