// A job's claim on its output folder. The model is assembled in a hidden folder inside it, and moved out
// only when it is whole.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "core/claim_file.hpp"
#include "core/file.hpp"

namespace troupe {

class OutputFolder {
 public:
  // Finishes a publish() that was cut short. Throws InputError if the folder cannot be written, belongs to a
  // running job, or holds a model and `overwrite` is false.
  OutputFolder(const std::filesystem::path& path, bool overwrite);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;

  // Removes what is still staged, tokens that no checkpoint needs, and any empty folder that it created.
  ~OutputFolder();

  const std::filesystem::path& path() const { return path_; }
  bool finished_earlier_move() const { return finished_earlier_move_; }

  // Staging is also the job's scratch folder, since the next job clears it if this one is killed.
  std::filesystem::path staging() const { return staging_in(path_); }
  static std::filesystem::path staging_in(const std::filesystem::path& path) {
    return absolute(path) / ".incomplete-export";
  }
  static std::filesystem::path saving_in(const std::filesystem::path& path) {
    return absolute(path) / ".incomplete-checkpoints";
  }
  // The hub's clients never upload what lies under .cache/huggingface.
  static std::filesystem::path tokens_in(const std::filesystem::path& path) {
    return absolute(path) / ".cache" / "huggingface" / "troupe-tokens";
  }

  // Throws RunError if another job has taken the folder over.
  void check_claim() const;

  // Puts the staged model in the folder, without any scratch folders. If that fails, the error says where the
  // model was kept.
  void publish();

  // Whether a publish() there was cut short.
  static bool is_half_published(const std::filesystem::path& path);

  // A mark that tells the model in a folder from any other put there. Empty if there is no model.
  static std::string mark_of_model(const std::filesystem::path& folder);

 private:
  void claim(const std::filesystem::path& as_given);
  void remove_incomplete() const;
  void refuse_to_overwrite() const;
  std::filesystem::path name_as_whole() const;
  void move_in(const std::filesystem::path& from) const;

  std::filesystem::path path_;
  bool overwrite_;
  bool finished_earlier_move_ = false;
  bool holds_finished_model_ = false;        // In the staging folder.
  std::vector<std::filesystem::path> made_;  // Innermost first.
  std::optional<File> lock_;
  std::unique_ptr<ClaimFile> claim_;
};

}  // namespace troupe
