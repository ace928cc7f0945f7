// Rows that arrive one at a time. Each is checked, kept as text in the output folder for a job that resumes,
// and added to the store that the ranks read.
#pragma once

#include <optional>
#include <string_view>

#include "core/partition.hpp"
#include "io/data/formats/row_encoder.hpp"

namespace troupe {

class RowSpool {
 public:
  static constexpr const char* file_name = ".fed-rows.jsonl";

  // What becomes of rows that an earlier job left in the folder.
  enum class Earlier { refuse, discard, take_up };

  // The job trains on the rows `needed`. Throws InputError.
  RowSpool(DatasetRequest request, const std::filesystem::path& folder, GrowingStore& store, Range needed,
           Earlier earlier);

  Range needed() const { return needed_; }
  int64_t rows() const { return rows_; }
  bool is_empty() const { return rows_ == 0; }

  // Takes a JSON object. If it throws, the row has not been taken.
  void add(std::string_view json);

  void remove() const;

 private:
  bool take_up_earlier();
  EncodedRow encode(std::string json, int64_t index, bool was_taken);
  void store(const EncodedRow& row);
  void append(std::string line);

  DatasetRequest request_;
  GrowingStore& store_;
  const Range needed_;
  File file_;
  int64_t bytes_ = 0;
  int64_t rows_;
  std::optional<RowEncoder> encoder_;
  bool has_format_ = false;  // A refused row does not decide the format.
};

}  // namespace troupe
