// The table of row formats, and which of them a row has.
#pragma once

#include <string>
#include <vector>

#include "io/data/formats/row_formats.hpp"

namespace troupe {

enum class RowContent { ids, text, chat };

struct RowFormat {
  bool reads(std::string_view column) const;

  std::string words;
  RowContent content;
  EncodedRow (*encode)(RowColumns&, const RowContext&);
  std::vector<std::string> needed;  // Column names, as in `optional`.
  std::vector<std::string> optional;
  bool (*suits)(RowColumns&, const RowContext&) = nullptr;  // If the names of the columns do not decide.
};

// For RowFormat::suits.
bool has_template(RowColumns& row, const RowContext& context);

class FormatChoice {
 public:
  // The arguments must outlive this. Throws InputError if `names` has a column that no usable format reads.
  FormatChoice(const DatasetRequest& request, const ColumnNames& names);

  // Throws InputError, without file:line, if no format fits.
  const RowFormat& of(RowColumns& row) const;

 private:
  const DatasetRequest& request_;
  const ColumnNames& names_;
  const std::vector<RowFormat> formats_;
};

}  // namespace troupe
