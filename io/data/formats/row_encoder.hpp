// Turns each record of a dataset into checked, truncated ids and labels.
#pragma once

#include <memory>
#include <string>

#include "io/data/dataset.hpp"
#include "io/data/formats/row_columns.hpp"

namespace troupe {

// A bad row throws InputError with its file:line.
class RowEncoder {
 public:
  // The request must outlive the encoder.
  RowEncoder(const DatasetRequest& request, const DataSource& source);
  ~RowEncoder();

  const ColumnChoice& columns() const;

  // The first record decides the format of all. Call this before the methods below.
  void choose_format(const Record& first);

  // Any number of threads may encode at once. A row that a job `has_taken` before is treated as under
  // continues_format_1.
  EncodedRow encode(const Record& record, bool has_taken = false) const;

  // The format's name, for messages.
  std::string format() const;
  bool knows_end_token() const;
  bool has_tokenizer() const;

  // All that encode() may look at, by the names that the formats use. Empty for every column.
  std::vector<std::string> columns_read() const;

  // Completes the end_targets, added_targets and eos_target of rows whose targets were these ids.
  void name_special_targets(const std::vector<bool>& is_target, RowCounts& counts) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace troupe
