#include "actors/service/output_folder.hpp"

#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "core/error.hpp"
#include "model/model_folder.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view config_name = "config.json";

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder))
    names.push_back(entry.path().filename());
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace

OutputFolder::OutputFolder(const fs::path& path, bool overwrite) : path_(fs::absolute(path)) {
  const auto make = [&](const fs::path& folder) {
    std::error_code error;
    const bool made = fs::create_directories(folder, error);
    if (error)
      throw InputError("cannot write to output_dir {}: {}; choose another", path.string(), error.message());
    return made;
  };
  created_ = make(path_);
  lock_.emplace(path_, File::Mode::read);
  // Some network file systems cannot lock at all, which is no reason to refuse them.
  if (::flock(lock_->descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw InputError("another job is writing to output_dir {}; wait for it, or choose another",
                     path.string());
  }
  for (const std::string& name : names_in(path_)) {
    if (overwrite || !is_model_file(name)) continue;
    throw InputError(
        "output_dir {} already holds a model's {}; choose another, or pass --overwrite_output_dir to replace "
        "the model",
        path.string(), name);
  }
  std::error_code ignored;
  fs::remove_all(staging(), ignored);
  make(staging());
}

OutputFolder::~OutputFolder() {
  // If publishing failed, the staged files are the only copy of the trained model.
  if (publishing_) return;
  std::error_code ignored;
  fs::remove_all(staging(), ignored);
  if (created_) fs::remove(path_, ignored);
}

void OutputFolder::publish() {
  publishing_ = true;
  try {
    std::vector<std::string> staged = names_in(staging());
    for (const std::string& name : staged) File(staging() / name, File::Mode::read).sync();
    // Nothing loads a folder without its config, so that goes first and comes back last.
    fs::remove(path_ / config_name);
    for (const std::string& name : names_in(path_)) {
      if (is_model_file(name)) fs::remove(path_ / name);
    }
    std::stable_partition(staged.begin(), staged.end(),
                          [](const std::string& name) { return name != config_name; });
    for (const std::string& name : staged) fs::rename(staging() / name, path_ / name);
    lock_->sync();
  } catch (const std::exception& error) {
    throw RunError("cannot move the trained model into {}: {}; what has not moved is in {}", path_.string(),
                   error.what(), staging().string());
  }
  publishing_ = false;
}

}  // namespace troupe
