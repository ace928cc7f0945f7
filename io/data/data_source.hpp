// One of the datasets that a job reads, with its files found, and the records that it gives.
#pragma once

#include "io/data/files/record_reader.hpp"

namespace troupe {

struct DatasetRequest;
struct ColumnChoice;

// Keep token_cache.cpp in step.
struct DataSource {
  std::string name;  // For messages. A lone file's or folder's is its path.
  std::vector<std::filesystem::path> files;
  std::vector<std::string>
      columns;                 // The only ones to read, each as NAME or as in dataset_columns. Empty for all.
  double weight = 1;           // The share of its rows that is taken.
  bool is_test_split = false;  // If it is trained on, that is on purpose.
};

// Throws InputError if a file is in both, under whichever name.
void check_no_file_shared(const std::vector<DataSource>& training, const std::vector<DataSource>& held_out);

// The records of a source that its weight and the request's seed choose, in the files' order. Every member
// throws InputError.
class SourceRecords {
 public:
  // The arguments must outlive this.
  SourceRecords(const DatasetRequest& request, const DataSource& source, const ColumnChoice& columns);

  // The files' first record, chosen or not, with all its columns.
  const Record& first() const { return first_; }

  // Opens the files for the members below. Parquet and Arrow give only these columns, as the formats name
  // them, or all if none is named.
  void read_only(const std::vector<std::string>& columns);

  std::optional<Record> next();

  int64_t rows_passed() const { return rows_passed_; }
  int64_t bytes_done() const { return reader_->bytes_done(); }
  int64_t bytes_total() const { return reader_->bytes_total(); }

 private:
  ReadingOptions options() const;
  void check_columns_exist(RecordReader& reader) const;
  void choose_rows();

  const DatasetRequest& request_;
  const DataSource& source_;
  const ColumnChoice& columns_;
  Record first_;
  std::optional<RecordReader> reader_;
  std::vector<bool> is_chosen_;  // Empty for all.
  int64_t rows_passed_ = 0;
};

}  // namespace troupe
