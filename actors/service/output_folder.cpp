#include "actors/service/output_folder.hpp"

#include <sys/file.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <vector>

#include "core/error.hpp"
#include "io/input_file.hpp"
#include "model/model_folder.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// A whole model has the first, and an adapter the second.
constexpr std::array<std::string_view, 2> config_names{"config.json", "adapter_config.json"};
constexpr std::string_view whole_name = "trained-model";

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder))
    names.push_back(entry.path().filename());
  std::sort(names.begin(), names.end());
  return names;
}

bool is_output(const std::string& name) { return is_model_file(name) || name == "trainer_state.json"; }

}  // namespace

OutputFolder::OutputFolder(const fs::path& path, bool overwrite)
    : path_(fs::absolute(path)), overwrite_(overwrite) {
  const auto make = [&](const fs::path& folder) {
    std::error_code error;
    fs::create_directories(folder, error);
    if (error)
      throw InputError("cannot write to output_dir {}: {}; choose another", path.string(), error.message());
  };
  for (fs::path folder = path_; folder.has_relative_path() && !is_present(folder);
       folder = folder.parent_path())
    made_.push_back(folder);
  make(path_);
  lock_.emplace(path_, File::Mode::read);
  // Some network file systems cannot lock at all, which is no reason to refuse them.
  if (::flock(lock_->descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw InputError("another job is writing to output_dir {}; wait for it, or choose another",
                     path.string());
  }
  refuse_to_overwrite();
  remove_incomplete();
  make(staging());
}

OutputFolder::~OutputFolder() {
  remove_incomplete();
  std::error_code ignored;
  for (const fs::path& folder : made_) fs::remove(folder, ignored);
  // Closing would not do it while another job's child, between fork and exec, has a copy of the descriptor.
  ::flock(lock_->descriptor(), LOCK_UN);
}

void OutputFolder::remove_incomplete() const {
  std::error_code ignored;
  for (const fs::path& folder : {staging(), saving_in(path_)}) fs::remove_all(folder, ignored);
}

bool OutputFolder::is_half_published(const fs::path& path) {
  return std::ranges::any_of(names_in(path), [&](const std::string& name) {
    return name.starts_with(whole_name) && !fs::is_empty(path / name);
  });
}

void OutputFolder::refuse_to_overwrite() const {
  for (const std::string& name : names_in(path_)) {
    if (overwrite_ || !is_output(name)) continue;
    throw InputError(
        "output_dir {} already holds a model's {}; choose another, or pass --overwrite_output_dir to replace "
        "the model",
        path_.string(), name);
  }
}

void OutputFolder::publish() {
  for (const std::string& name : names_in(staging())) {
    if (std::error_code ignored; !is_output(name) && fs::is_directory(staging() / name, ignored))
      fs::remove_all(staging() / name, ignored);
  }
  // From here on the model has a name that no job cleans up.
  fs::path whole = path_ / whole_name;
  for (int copy = 2; fs::exists(whole); ++copy) whole = path_ / fmt::format("{}-{}", whole_name, copy);
  sync_contents(staging());
  fs::rename(staging(), whole);
  try {
    refuse_to_overwrite();
    move_in(whole);
  } catch (const std::exception& error) {
    throw RunError("{}. The trained model was kept in {}", error.what(), whole.string());
  }
}

// Nothing loads a folder without its config, so that goes first and comes back last.
void OutputFolder::move_in(const fs::path& from) {
  for (const std::string_view name : config_names) fs::remove(path_ / name);
  for (const std::string& name : names_in(path_)) {
    if (is_output(name)) fs::remove_all(path_ / name);
  }
  std::vector<std::string> names = names_in(from);
  std::stable_partition(names.begin(), names.end(),
                        [](const std::string& name) { return std::ranges::count(config_names, name) == 0; });
  for (const std::string& name : names) fs::rename(from / name, path_ / name);
  fs::remove(from);
  lock_->sync();
}

}  // namespace troupe
