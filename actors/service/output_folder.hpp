// A job's claim on its output folder. The model is assembled in a hidden folder inside it, and moved out
// only when it is whole.
#pragma once

#include <filesystem>
#include <optional>

#include "core/file.hpp"

namespace troupe {

class OutputFolder {
 public:
  // Throws InputError if the folder cannot be written, belongs to a running job, or holds a model and
  // `overwrite` is false.
  OutputFolder(const std::filesystem::path& path, bool overwrite);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;

  // Removes what was staged, and the folder too if this made it and it is empty.
  ~OutputFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path staging() const { return path_ / ".incomplete-export"; }

  // Replaces any model in the folder with the staged one.
  void publish();

 private:
  std::filesystem::path path_;
  bool created_ = false;
  bool publishing_ = false;
  std::optional<File> lock_;
};

}  // namespace troupe
