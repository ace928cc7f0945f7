// Reads a user's dataset into a TokenStore, checking every row on the way.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "io/data/row_places.hpp"
#include "io/data/token_store.hpp"

namespace troupe {

struct DatasetRequest {
  std::filesystem::path path;            // A file, or a folder of files.
  std::filesystem::path model_folder;    // Its tokenizer is opened only if a row has text.
  std::filesystem::path scratch_folder;  // Holds the store's unnamed file.
  int64_t vocabulary_size = 0;
  int64_t max_length = 1024;
  std::string text_field = "text";
  bool completion_only_loss = true;
  int threads = 1;
  RowPlaces* places = nullptr;  // Optional: it receives the place of each row that is kept.
  // Both may be empty.
  std::function<void(int64_t bytes_done, int64_t bytes_total)> on_progress;
  std::function<void(const std::string& message)> on_warning;
};

// The store has at least one row, and every row has a target. Throws InputError with file:line otherwise.
TokenStore read_dataset(const DatasetRequest& request);

}  // namespace troupe
