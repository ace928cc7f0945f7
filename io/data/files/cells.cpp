#include "io/data/files/cells.hpp"

#include <algorithm>

namespace troupe {

void Cells::add_line(std::string_view line) {
  if (is_open_) values_.back() += '\n';
  while (values_.size() <= most) {
    if (!is_open_) {
      if (dialect_.spaced && !values_.empty() && line.starts_with(' ')) {
        has_spaced_cell_ = true;
        const size_t start = line.find_first_not_of(' ');
        line.remove_prefix(start != std::string_view::npos && line[start] == '"' ? start : 1);
      } else if (!values_.empty() && !line.empty() && line.front() != dialect_.separator) {
        has_tight_cell_ = true;
      }
      values_.emplace_back();
      is_open_ = dialect_.quoted && line.starts_with('"');
      if (is_open_) line.remove_prefix(1);
    }
    const bool is_quoted = is_open_;
    if (is_quoted) line = add_quoted(line);
    const std::string_view rest = line.substr(0, line.find(dialect_.separator));
    if (!is_quoted) values_.back() = rest;
    if (is_quoted && !trimmed(rest).empty()) has_text_after_quote_ = true;
    if (rest.size() == line.size()) return;
    line.remove_prefix(rest.size() + 1);
  }
}

std::string_view Cells::add_quoted(std::string_view line) {
  while (is_open_) {
    const size_t quote = line.find('"');
    values_.back() += line.substr(0, quote);
    if (quote == std::string_view::npos) return {};
    line.remove_prefix(quote + 1);
    is_open_ = line.starts_with('"');
    if (is_open_) {
      values_.back() += '"';
      line.remove_prefix(1);
    }
  }
  return line;
}

bool Cells::is_blank() const {
  return std::ranges::all_of(values_, [](const std::string& value) { return trimmed(value).empty(); });
}

std::string_view trimmed(std::string_view text) {
  for (size_t before = text.size() + 1; text.size() < before;) {
    before = text.size();
    for (const std::string_view space : {" ", "\t", "\n", "\f", "\v", "\xC2\xA0"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string folded(std::string_view name) {
  std::string lower(trimmed(name));
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

}  // namespace troupe
