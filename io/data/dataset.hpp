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
};

struct DatasetRequest {
  std::filesystem::path path;            // A file, or a folder of files.
  std::filesystem::path model_folder;    // Its tokenizer is opened only if a row has text.
  std::filesystem::path scratch_folder;  // Holds the store's unnamed file.
  int64_t vocabulary_size = 0;
  int64_t max_length = 1024;
  std::string text_field = "text";
  std::vector<std::string> columns;  // As dataset_columns gives them.
  bool completion_only_loss = true;
  bool assistant_only_loss = false;
  std::optional<Classes> classes;  // Present if the model classifies rows.
  int threads = 1;
  RowPlaces* places = nullptr;  // Optional: it receives the place of each row that is kept.
  // Both may be empty.
  std::function<void(int64_t bytes_done, int64_t bytes_total)> on_progress;
  std::function<void(const std::string& message)> on_warning;
};

// A request with all that the settings decide, for the data at `path`.
DatasetRequest request_for(const Settings& settings, const std::filesystem::path& path);

// The store has at least one row, and every row has a target. Throws InputError with file:line otherwise.
TokenStore read_dataset(const DatasetRequest& request);

}  // namespace troupe
