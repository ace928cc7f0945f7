// Works out a table's separator and the line of its header, from the start of its text.
#pragma once

#include <cstdint>

#include "io/data/files/cells.hpp"

namespace troupe {

struct TableLayout {
  Dialect dialect;
  int64_t header_line = 1;
  bool has_separator = false;  // In the header.
  int64_t columns = 0;         // That have a name.
  int64_t known_columns = 0;   // That a row format uses, or that are among `column_names`.
};

TableLayout find_table_layout(std::string_view sample, char usual_separator,
                              const std::vector<std::string>& column_names);

}  // namespace troupe
