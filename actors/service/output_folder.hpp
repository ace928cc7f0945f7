// A job's claim on its output folder. The model is assembled in a hidden folder inside it, and moved out
// only when it is whole.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "core/file.hpp"

namespace troupe {

class OutputFolder {
 public:
  // Throws InputError if the folder cannot be written, belongs to a running job, or holds a model and
  // `overwrite` is false.
  OutputFolder(const std::filesystem::path& path, bool overwrite);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;

  // Removes what is still staged, and the folders that this made if they are empty.
  ~OutputFolder();

  const std::filesystem::path& path() const { return path_; }

  // It also serves as the job's scratch folder, since the next job clears it if this one is killed.
  std::filesystem::path staging() const { return staging_in(path_); }
  static std::filesystem::path staging_in(const std::filesystem::path& path) {
    return absolute(path) / ".incomplete-export";
  }
  static std::filesystem::path saving_in(const std::filesystem::path& path) {
    return absolute(path) / ".incomplete-checkpoints";
  }

  // Puts the staged model in the folder, without any scratch folders. If that fails, the error says where the
  // model was kept.
  void publish();

  // Whether a publish() there was cut short.
  static bool is_half_published(const std::filesystem::path& path);

 private:
  void remove_incomplete() const;
  void refuse_to_overwrite() const;
  void move_in(const std::filesystem::path& from);

  std::filesystem::path path_;
  bool overwrite_;
  std::vector<std::filesystem::path> made_;  // Innermost first.
  std::optional<File> lock_;
};

}  // namespace troupe
