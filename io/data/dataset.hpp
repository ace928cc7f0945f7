// Reads a user's dataset into a TokenStore, checking every row on the way.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "io/data/row_places.hpp"
#include "io/data/token_store.hpp"

namespace troupe {

struct Settings;

// The head of a sequence classifier.
struct Classes {
  std::vector<std::string> names;  // By id.
  int64_t token_types = 1;         // That the model has embeddings for.
  bool labels_are_names = false;   // Otherwise the data's labels are ids.
};

struct DatasetRequest {
  std::filesystem::path path;            // A file, or a folder of files.
  std::filesystem::path model_folder;    // Its tokenizer is opened only if a row has text.
  std::filesystem::path scratch_folder;  // Holds the store's unnamed file.
  int64_t vocabulary_size = 0;
  int64_t positions = 0;         // That the model has embeddings for, or 0 if there is no limit.
  std::vector<int32_t> end_ids;  // What ends a text, besides the tokenizer's end-of-sequence token.
  int64_t max_length = 1024;
  std::string text_field = "text";
  std::vector<std::string> columns;  // As dataset_columns gives them.
  bool completion_only_loss = true;
  bool assistant_only_loss = false;
  std::optional<Classes> classes;  // Present if the model classifies rows.
  int threads = 1;
  RowPlaces* places = nullptr;  // Optional: it receives the place of each row that is kept.
  // Each may be empty.
  std::function<void(int64_t bytes_done, int64_t bytes_total)> on_progress;
  std::function<void(const std::string& message)> on_warning;
  std::function<void(const std::string& line)> on_counts;
};

// A row as the model sees it.
struct EncodedRow {
  std::vector<int32_t> ids;
  std::vector<int32_t> labels;       // One for each id, unshifted. A classifier's row has none.
  std::vector<int32_t> token_types;  // One for each id of a classifier's row.
  std::optional<int32_t> class_id;
  bool truncated = false;
  bool lacks_end = false;    // It has targets, and they do not finish with an end token.
  bool seam_merged = false;  // The prompt's own tokens are not how the whole row begins.
  bool lost_turn = false;    // The chat template left a message out.

  bool has_target() const { return class_id || count_targets(labels) > 0; }
};

struct RowCounts {
  std::string format;  // What the rows were taken for, in words.
  int64_t rows = 0;
  int64_t tokens = 0;   // In the rows that have a target.
  int64_t targets = 0;  // Likewise.
  int64_t truncated = 0;
  int64_t no_target = 0;
  std::optional<int64_t> no_end_token;   // Absent for a classifier, and if the model names no end token.
  std::optional<std::string> objection;  // Why training would refuse the data.

  // "3 truncated, 0 with no target, 3 with no end token"
  std::string faults() const;
};

// A request with all that the settings decide, for the data at `path`.
DatasetRequest request_for(const Settings& settings, const std::filesystem::path& path);

// The store has at least one row, and every row has a target. Throws InputError with file:line otherwise.
TokenStore read_dataset(const DatasetRequest& request);

// Shows every row to `visit` in order, with or without a target, and stores nothing.
using RowVisitor = std::function<void(const Record& record, const EncodedRow& row)>;
RowCounts scan_dataset(const DatasetRequest& request, const RowVisitor& visit);

// The classes of a classifier for this training data, given config.json's id2label. A trained head must
// cover the data's labels. Token types are left to the caller. Throws InputError with file:line.
Classes find_classes(const DatasetRequest& request, const std::vector<std::string>& model_labels,
                     bool model_has_head);

}  // namespace troupe
