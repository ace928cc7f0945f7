#include "job/output/output_folder.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <functional>
#include <regex>
#include <vector>

#include "core/error.hpp"
#include "io/checksum.hpp"
#include "io/input_file.hpp"
#include "job/output/job_files.hpp"
#include "model/weights/model_folder.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// A whole model has the first, and an adapter the second.
constexpr std::array<std::string_view, 2> config_names{"config.json", "adapter_config.json"};
constexpr std::string_view whole_name = "trained-model";

// Empty files among a whole model's. The first says that it is to replace the folder's model, and becomes the
// second once the old files are gone.
constexpr const char* ready_mark = ".ready";
constexpr const char* moving_mark = ".moving";

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder))
    names.push_back(entry.path().filename());
  std::sort(names.begin(), names.end());
  return names;
}

// The job's other machines remove their own files from it, and remove_all gives up at a file that has gone.
void remove_shared_folder(const fs::path& folder) {
  std::error_code error;
  do {
    fs::remove_all(folder, error);
  } while (error == std::errc::no_such_file_or_directory && is_present(folder));
}

bool is_output(const std::string& name) { return is_model_file(name) || name == "trainer_state.json"; }

bool has_config(const fs::path& folder) {
  return std::ranges::any_of(config_names, [&](std::string_view name) { return is_present(folder / name); });
}

// The first release left no mark, but it moved the files in the order of their names. A folder of that name
// may also be the user's own, or hold a model that was kept beside another.
bool is_other_half(const fs::path& from, const fs::path& path) {
  if (!has_config(from) || has_config(path)) return false;
  std::vector<std::string> moved = names_in(path);
  std::erase_if(moved, std::not_fn(is_output));
  return !moved.empty() && std::ranges::all_of(names_in(from), [&](const std::string& name) {
    return name > moved.back() || std::ranges::count(config_names, name) > 0;
  });
}

std::optional<fs::path> find_half_moved(const fs::path& path) {
  static const std::regex whole(fmt::format(R"({}(-\d+)?)", whole_name));
  if (std::error_code absent; !fs::is_directory(path, absent)) return std::nullopt;
  for (const std::string& name : names_in(path)) {
    fs::path from = path / name;
    if (std::regex_match(name, whole) &&
        (is_present(from / ready_mark) || is_present(from / moving_mark) || is_other_half(from, path)))
      return from;
  }
  return std::nullopt;
}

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
  claim(path);
  if (is_present(staging() / ready_mark)) name_as_whole();
  if (const std::optional<fs::path> half_moved = find_half_moved(path_)) {
    move_in(*half_moved);
    finished_earlier_move_ = true;
  }
  ::rmdir((path_ / whole_name).c_str());  // A move that was killed at its very end leaves it empty.
  refuse_to_overwrite();
  remove_incomplete();
  make(staging());
}

// flock also holds for a job that is suspended, but some network file systems grant it to everybody, or to
// nobody.
void OutputFolder::claim(const fs::path& as_given) {
  lock_.emplace(path_, File::Mode::read);
  try {
    if (::flock(lock_->descriptor(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
      claim_ = ClaimFile::take(path_ / ".claim");
  } catch (const RunError& error) {
    throw InputError("cannot write to output_dir {}: {}; choose another", as_given.string(), error.what());
  }
  if (!claim_)
    throw InputError("another job is writing to output_dir {}; wait for it, or choose another",
                     as_given.string());
}

OutputFolder::~OutputFolder() {
  std::error_code ignored;
  if (is_present(path_) && claim_->is_held()) {
    if (!holds_finished_model_) remove_incomplete();
    bool has_checkpoint = false;
    for (fs::directory_iterator entry(path_, ignored); entry != fs::directory_iterator();
         entry.increment(ignored))
      has_checkpoint = has_checkpoint || entry->path().filename().string().starts_with("checkpoint-");
    if (!has_checkpoint) remove_shared_folder(tokens_in(path_));
    for (const char* empty : {".cache/huggingface", ".cache"}) ::rmdir((path_ / empty).c_str());
  }
  claim_.reset();
  for (const fs::path& folder : made_) fs::remove(folder, ignored);
  // Closing would not do it while another job's child, between fork and exec, has a copy of the descriptor.
  ::flock(lock_->descriptor(), LOCK_UN);
}

void OutputFolder::check_claim() const {
  if (!claim_->is_held())
    throw RunError("another job took output_dir {} over while this one was suspended", path_.string());
}

void OutputFolder::remove_incomplete() const {
  for (const fs::path& folder : {staging(), saving_in(path_)}) remove_shared_folder(folder);
}

bool OutputFolder::is_half_published(const fs::path& path) { return find_half_moved(path).has_value(); }

// The log has the run's times, so no other run writes the same. Moving a file keeps its stamp.
std::string OutputFolder::mark_of_model(const fs::path& folder) {
  if (is_file(folder / "trainer_state.json"))
    return checksum_text(unchained_checksum_of(File(folder / "trainer_state.json", File::Mode::read)));
  for (const std::string_view name : config_names) {
    if (is_file(folder / name)) return File(folder / name, File::Mode::read).stamp();
  }
  return "";
}

void OutputFolder::refuse_to_overwrite() const {
  for (const std::string& name : names_in(path_)) {
    if (overwrite_ || !is_output(name)) continue;
    throw InputError(
        "output_dir {} already holds a model's {}{}; choose another, or pass --overwrite_output_dir to "
        "replace "
        "the model",
        path_.string(), name,
        finished_earlier_move_ ? ", now that an interrupted job's last move is finished" : "");
  }
}

void OutputFolder::publish() {
  check_claim();
  holds_finished_model_ = true;
  for (const std::string& name : names_in(staging())) {
    if (std::error_code ignored; !is_output(name) && fs::is_directory(staging() / name, ignored))
      remove_shared_folder(staging() / name);
  }
  std::optional<std::string> failure;
  try {
    sync_contents(staging());
    refuse_to_overwrite();
    write_file(staging() / ready_mark, "");
  } catch (const std::exception& error) {
    failure = error.what();
  }
  fs::path whole = staging();
  try {
    whole = name_as_whole();
    holds_finished_model_ = false;
    if (!failure) return move_in(whole);
  } catch (const std::exception& error) {
    failure = error.what();
  }
  throw RunError("{}. The trained model was kept in {}", *failure, whole.string());
}

// From here on the model has a name that no job cleans up.
fs::path OutputFolder::name_as_whole() const {
  fs::path whole = path_ / whole_name;
  for (int copy = 2; fs::exists(whole); ++copy) whole = path_ / fmt::format("{}-{}", whole_name, copy);
  fs::rename(staging(), whole);
  return whole;
}

// Nothing loads a folder without its config, so that goes first and comes back last. Each step may be
// repeated.
void OutputFolder::move_in(const fs::path& from) const {
  if (is_present(from / ready_mark)) {
    for (const std::string_view name : config_names) fs::remove(path_ / name);
    for (const std::string& name : names_in(path_)) {
      if (is_output(name) || (name == "README.md" && !is_users_own(path_ / name)))
        fs::remove_all(path_ / name);
    }
    fs::rename(from / ready_mark, from / moving_mark);
  }
  std::vector<std::string> names = names_in(from);
  std::erase(names, moving_mark);
  std::stable_partition(names.begin(), names.end(),
                        [](const std::string& name) { return std::ranges::count(config_names, name) == 0; });
  for (const std::string& name : names) {
    if (fs::is_directory(from / name) && is_output(name)) fs::remove_all(path_ / name);
    fs::rename(from / name, path_ / name);
  }
  fs::remove_all(from);
  File(path_, File::Mode::read).sync();
}

}  // namespace troupe
