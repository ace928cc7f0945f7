// Splits the lines of a CSV or TSV file into cells.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace troupe {

struct Dialect {
  char separator = ',';
  bool spaced = false;  // A space after a separator belongs to it.
  bool quoted = true;   // Otherwise a quote is a character like any other.
};

// One row, which goes on over several lines while a quote is open.
class Cells {
 public:
  static constexpr size_t most = 1 << 16;

  explicit Cells(const Dialect& dialect) : dialect_(dialect) {}

  void add_line(std::string_view line);

  // It stops one cell past `most`.
  const std::vector<std::string>& values() const { return values_; }
  bool is_blank() const;
  bool is_open() const { return is_open_; }
  bool has_text_after_quote() const { return has_text_after_quote_; }
  bool is_spaced_throughout() const { return has_spaced_cell_ && !has_tight_cell_; }

 private:
  // Returns what follows the closing quote.
  std::string_view add_quoted(std::string_view line);

  Dialect dialect_;
  std::vector<std::string> values_;
  bool has_spaced_cell_ = false;
  bool has_tight_cell_ = false;
  bool is_open_ = false;
  bool has_text_after_quote_ = false;
};

// Without the ASCII white space and no-break spaces around it.
std::string_view trimmed(std::string_view text);

// Trimmed, with ASCII letters in lower case.
std::string folded(std::string_view name);

}  // namespace troupe
