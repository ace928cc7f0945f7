// A checkpoint's manifest.json, which says what the checkpoint is and where each piece of each tensor lies.
// docs/checkpoints.md has the format.
#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include "core/batch_shape.hpp"
#include "core/error.hpp"
#include "core/saved_state.hpp"

namespace troupe {

// A checkpoint that a later troupe wrote. It is not damaged, so nothing should pass it over.
class NewerFormat : public InputError {
 public:
  using InputError::InputError;
};

struct Manifest {
  static constexpr int64_t format_version = 1;
  static constexpr const char* file_name = "manifest.json";

  // Throws InputError, naming the file, if it is missing or damaged.
  static Manifest read(const std::filesystem::path& folder);
  void write(const std::filesystem::path& folder) const;

  // What the run was.
  std::map<std::string, std::string> data;  // All that decides which rows it meets, in which order.
  int64_t global_batch = 0;
  bool drop_last = false;
  bool dynamic_loss_scale = false;

  // How far it had come.
  Cursor cursor;
  UpdateHistory updates;
  std::string history;  // JSON.

  bool only_model = false;  // The folder is a model's, and there are no pieces.
  std::map<std::string, std::vector<int64_t>> shapes;
  std::vector<SavedPiece> pieces;
};

}  // namespace troupe
