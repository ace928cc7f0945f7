// The rows of a CSV or TSV file, each as an object of strings under the header's names.
#pragma once

#include "io/data/files/file_rows.hpp"
#include "io/data/files/table_layout.hpp"

namespace troupe {

class TableRows : public FileRows {
 public:
  TableRows(TextSource& text, const TableLayout& layout, bool keeps_positions)
      : text_(text), layout_(layout), keeps_positions_(keeps_positions) {}

  std::optional<Record> next() override;

 private:
  // The next row that is not blank.
  std::optional<Cells> read_cells();

  void read_header();
  void check_width(const std::vector<std::string>& values) const;

  TextSource& text_;
  const TableLayout layout_;
  const bool keeps_positions_;
  std::vector<std::string> header_;
  std::vector<std::string> keys_;  // As JSON, up to the last column with a name.
  int64_t row_line_ = 0;
};

}  // namespace troupe
