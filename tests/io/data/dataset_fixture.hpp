// A dataset written on the spot, and what reading it gives.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "io/data/dataset.hpp"
#include "tests/io/tokenizer/tokenizer_fixtures.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {

using Ids = std::vector<int32_t>;

struct Row {
  Ids ids;
  Ids labels;

  bool operator==(const Row&) const = default;

  friend std::ostream& operator<<(std::ostream& stream, const Row& row) {
    return stream << testing::PrintToString(row.ids) << " with labels " << testing::PrintToString(row.labels);
  }
};

using Rows = std::vector<Row>;

inline Rows rows_of(const TokenStore& store) {
  Rows rows(store.rows());
  for (int64_t row = 0; row < store.rows(); ++row) {
    rows[row] = {Ids(store.size(row).tokens), Ids(store.size(row).tokens)};
    store.read(row, rows[row].ids, rows[row].labels);
  }
  return rows;
}

class DatasetTest : public testing::Test {
 protected:
  // Gives the request the files of dataset_path, as a job would.
  void find_files() {
    const DataFiles found =
        find_data_files(dataset_path, {request.continues_format_1 ? Split::all : request.split});
    warnings.insert(warnings.end(), found.warnings.begin(), found.warnings.end());
    request.sources = {{dataset_path, found.taken}};
    if (!held_out_path.empty())
      check_no_file_shared(request.sources,
                           {{held_out_path, find_data_files(held_out_path, {Split::held_out}).taken}});
  }

  TokenStore read_store() {
    find_files();
    return read_sources();
  }

  TokenStore read_sources() {
    Dataset dataset = read_dataset(request, File::unnamed(scratch.path()));
    counts = std::move(dataset.counts);
    places = std::move(dataset.places);
    return std::move(dataset.store);
  }

  Rows read(std::string_view bytes) {
    write_file(dataset_path, bytes);
    return rows_of(read_store());
  }

  testing::AssertionResult refuses_file(std::string_view bytes,
                                        std::initializer_list<std::string_view> parts) {
    return refuses([&] { read(bytes); }, parts);
  }

  Scratch scratch;
  std::vector<std::string> warnings;
  std::filesystem::path dataset_path = scratch / "rows.jsonl";
  std::filesystem::path held_out_path;
  DatasetRequest request{
      {.vocabulary_size = 500}, tokenizer_folder("llama3"), 1, {}, [this](const std::string& message) {
        warnings.push_back(message);
      }};
  // Of the last reading.
  RowCounts counts;
  RowPlaces places;
};

}  // namespace troupe::test
