// Keeps what reading a dataset gave in a folder, under a key of all that decides it, so that a run which
// resumes on unchanged files does not tokenise them again. Questions and answers are bytes, so another
// process may answer.
#pragma once

#include <filesystem>
#include <string>

#include "io/data/dataset.hpp"

namespace troupe {

struct DataQuestion {
  static DataQuestion decode(std::string_view bytes);
  std::string encode() const;

  DatasetRequest request;         // Its callbacks are not encoded.
  std::filesystem::path folder;   // Of the cache.
  std::filesystem::path program;  // Another build may encode rows in another way.
  // With these, it asks for find_classes's result and not for tokens.
  std::optional<std::vector<std::string>> model_labels;
  bool model_has_head = false;
};

struct DataAnswer {
  static DataAnswer decode(std::string_view bytes);
  std::string encode() const;

  std::string key;  // The entry's files are KEY.answer and, for tokens, KEY.tokens.
  bool is_new = true;
  std::string error;  // An InputError's text, in the place of all else.
  std::vector<std::string> warnings;
  Classes classes;
  RowCounts counts;
  std::string places;  // As RowPlaces encodes them.
  uint64_t store_checksum = 0;
};

// From the cache if it has a sound entry, and otherwise from the files, making one.
DataAnswer answer(const DataQuestion& question);

}  // namespace troupe
