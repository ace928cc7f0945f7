// A checkpoint's manifest.json, which says what the checkpoint is and where each piece of each tensor lies.
// docs/checkpoints.md has the format.
#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <string>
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
  static constexpr int64_t format_version = 2;
  static constexpr const char* file_name = "manifest.json";

  // Throws InputError, naming the file, if it is missing or damaged.
  static Manifest read(const std::filesystem::path& folder);
  void write(const std::filesystem::path& folder) const;

  // In a lineage, stands for all earlier runs in checkpoint format 1, which did not name its runs.
  static constexpr const char* format_1_run = "format-1";
  // A key of `data`, present if the order of rows is still that of format 1.
  static constexpr const char* left_out_rows_key = "left_out_rows";
  bool is_of_format_1() const { return lineage == std::vector<std::string>{format_1_run}; }

  // Whether the run that wrote this manifest is the last of `runs`, or one that the last resumed.
  bool belongs_to(const std::vector<std::string>& runs) const {
    return lineage.size() <= runs.size() && std::equal(lineage.begin(), lineage.end(), runs.begin());
  }

  // What the run was.
  std::vector<std::string> lineage;  // The runs that it resumed, oldest first, and then its own name.
  std::map<std::string, std::string> settings;  // All of them, as text.
  std::map<std::string, std::string> inputs;    // The fingerprints of its weights, config and held-out rows.
  std::map<std::string, std::string> data;      // All that decides which rows it meets, in which order.
  int64_t global_batch = 0;
  bool drop_last = false;
  bool dynamic_loss_scale = false;
  std::string dtype;  // The compute type. Empty if the manifest does not say.

  // How far it had come.
  Cursor cursor;
  UpdateHistory updates;
  std::string history;  // JSON.

  bool only_model = false;  // The folder is a model's, and there are no pieces.
  std::map<std::string, std::vector<int64_t>> shapes;
  std::vector<SavedPiece> pieces;
};

}  // namespace troupe
