// Caches a tokenised dataset in a folder, keyed by all that decides its tokens, so that a run which resumes
// on unchanged files does not tokenise them again. Questions and answers are encoded as bytes, so that
// another process can answer.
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
  // If set, the question asks for the result of find_classes and not for tokens.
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

// Answers from the cache if it has an undamaged entry. Otherwise reads the files and adds an entry.
DataAnswer answer(const DataQuestion& question);

}  // namespace troupe
