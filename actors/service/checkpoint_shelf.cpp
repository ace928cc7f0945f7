#include "actors/service/checkpoint_shelf.hpp"

#include <spdlog/logger.h>

#include "actors/service/job_request.hpp"
#include "actors/service/output_folder.hpp"
#include "config/byte_count.hpp"
#include "config/number.hpp"
#include "io/checkpoint/piece_files.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// An empty file in each checkpoint that a job has leave to remove. If that job dies first, `latest` must not
// take the checkpoint for its own.
constexpr std::string_view superseded_mark = "superseded";

bool wants_latest(const Settings& settings) { return settings.resume_from_checkpoint == "latest"; }

bool has_pieces(const fs::path& checkpoint) { return fs::exists(piece_file(checkpoint, 0)); }

bool is_superseded(const fs::path& checkpoint) { return fs::exists(checkpoint / superseded_mark); }

// Even a damaged checkpoint of troupe's is told from, say, one of transformers'.
bool is_another_programs(const fs::path& checkpoint) {
  return !fs::exists(checkpoint / Manifest::file_name) && !has_pieces(checkpoint) &&
         !fs::is_empty(checkpoint);
}

// Adds the files that `to` lacks.
void link_missing(const fs::path& from, const fs::path& to) {
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    const fs::path target = to / entry.path().filename();
    std::error_code no_link;
    if (!fs::exists(target)) fs::create_hard_link(entry, target, no_link);
    if (no_link) fs::copy(entry, target);
  }
  sync_contents(to);
}

std::optional<int64_t> step_in(const std::string& name) {
  const double number = parse_number(std::string_view(name).substr(name.find('-') + 1)).value_or(0);
  if (number < 1 || number > 1e15 || name != CheckpointShelf::name_for(static_cast<int64_t>(number)))
    return std::nullopt;
  return static_cast<int64_t>(number);
}

std::set<int64_t> steps_in(const fs::path& folder) {
  std::set<int64_t> steps;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
    if (const std::optional<int64_t> step = step_in(entry.path().filename())) steps.insert(*step);
  }
  return steps;
}

// If the folder is a checkpoint in output_dir.
std::optional<int64_t> step_of(const fs::path& folder, const Settings& settings) {
  std::error_code absent;
  for (const int64_t step : steps_in(settings.output_dir)) {
    if (fs::equivalent(folder, fs::path(settings.output_dir) / CheckpointShelf::name_for(step), absent))
      return step;
  }
  return std::nullopt;
}

}  // namespace

CheckpointShelf::Stock CheckpointShelf::stock_in(const fs::path& output) {
  Stock stock = Stock::none;
  for (const int64_t step : steps_in(output)) {
    const fs::path folder = output / name_for(step);
    if (is_superseded(folder) || is_another_programs(folder)) continue;
    if (has_pieces(folder)) return Stock::resumable;
    stock = Stock::only_models;
  }
  return stock;
}

bool CheckpointShelf::continues_in_place(const Settings& settings) {
  return wants_latest(settings) ? !steps_in(settings.output_dir).empty()
                                : step_of(settings.resume_from_checkpoint, settings).has_value();
}

CheckpointShelf::CheckpointShelf(const Settings& settings, fs::path output, JobObserver& observer,
                                 std::stop_token stop)
    : settings_(settings), output_(std::move(output)), observer_(observer), stop_(std::move(stop)) {
  if (step_of(settings.model_name_or_path, settings))
    throw InputError(
        "model_name_or_path {} is a checkpoint in output_dir, which this job might remove; choose another "
        "output_dir",
        settings.model_name_or_path);
  const std::set<int64_t> steps = steps_in(output_);
  const std::string& asked = settings.resume_from_checkpoint;
  if (wants_latest(settings)) {
    std::set<int64_t> current = steps;
    std::erase_if(current, [&](int64_t step) { return is_superseded(folder_of(step)); });
    source_ = find_latest(current);
    if (!source_ && !current.empty())
      throw InputError(
          "no run can resume from any checkpoint in {}; to start over, pass --overwrite_output_dir instead "
          "of resume_from_checkpoint",
          settings.output_dir);
  } else if (const std::optional<int64_t> step = step_of(asked, settings)) {
    source_ = open(name_for(*step));
  } else if (!asked.empty()) {
    if (!fs::is_directory(asked))
      throw InputError("resume_from_checkpoint {} is not a folder; name a checkpoint, or latest", asked);
    source_ = open(outside_source_.emplace(fs::absolute(asked)));
  }
  sort_out(steps);
  if (!foreign_.empty() && !settings.overwrite_output_dir) refuse_foreign();
  if (wants_latest(settings) && !source_)
    observer.log().warn("output_dir {} has no checkpoint yet of this run, which starts from its beginning",
                        settings.output_dir);
}

// Those that `latest` passed over are neither this run's nor another's. Only one of the same name replaces
// them.
void CheckpointShelf::sort_out(const std::set<int64_t>& steps) {
  const int64_t last_own = source_ && !outside_source_ ? step_in(source_->path).value() : 0;
  // Naming a superseded checkpoint takes its run up again.
  const bool revives = last_own > 0 && is_superseded(folder_of(last_own));
  for (const int64_t step : steps) {
    const fs::path folder = folder_of(step);
    if (is_another_programs(folder) || is_superseded(folder) != revives ||
        (step > last_own && !wants_latest(settings_))) {
      foreign_.insert(step);
    } else if (step <= last_own) {
      own_[step] = has_pieces(folder);
    }
  }
}

void CheckpointShelf::refuse_foreign() const {
  const int64_t newest = *foreign_.rbegin();
  const char* way_on = ". Go on from it with --resume_from_checkpoint latest";
  if (is_superseded(folder_of(newest)))
    way_on =
        ", of a run that a later job began to overwrite. Go on from it by naming it in "
        "resume_from_checkpoint";
  if (is_another_programs(folder_of(newest))) way_on = ", which troupe did not write. Move it";
  throw InputError(
      "output_dir {} already holds {}{}, choose another folder, or pass --overwrite_output_dir to remove "
      "it{}",
      settings_.output_dir, name_for(newest), way_on,
      foreign_.size() > 1 ? fmt::format(" and {} more", foreign_.size() - 1) : "");
}

void CheckpointShelf::mark_foreign() const {
  for (const int64_t step : foreign_) {
    if (!is_another_programs(folder_of(step))) write_file(folder_of(step) / superseded_mark, "");
  }
  for (const auto& [step, resumable] : own_) {
    if (is_superseded(folder_of(step))) fs::remove(folder_of(step) / superseded_mark);
  }
}

Checkpoint CheckpointShelf::open(const fs::path& path) const {
  const fs::path folder = output_ / path;
  if (!fs::exists(folder / Manifest::file_name))
    throw InputError("{} is missing, so this is not a whole checkpoint of troupe's",
                     (folder / Manifest::file_name).string());
  Manifest manifest = Manifest::read(folder);
  if (manifest.only_model)
    throw InputError("{} was saved with save_only_model, so it serves only as a model_name_or_path",
                     folder.string());
  try {
    PieceReader(folder, manifest.pieces).verify([&](int64_t done, int64_t total) {
      if (stop_.stop_requested()) throw JobStopped();
      observer_.on_transfer("Checking " + folder.filename().string(), done, total);
    });
  } catch (const RunError& unreadable) {
    throw InputError("{}", unreadable.what());
  }
  return {path, std::move(manifest)};
}

std::optional<Checkpoint> CheckpointShelf::find_latest(const std::set<int64_t>& steps) {
  for (const int64_t step : std::vector(steps.rbegin(), steps.rend())) {
    try {
      return open(name_for(step));
    } catch (const NewerFormat&) {
      throw;
    } catch (const InputError& error) {
      observer_.log().warn("passing over {}: {}", name_for(step), error.what());
      own_.erase(step);
    }
  }
  return std::nullopt;
}

std::optional<Checkpoint> CheckpointShelf::newest_sound() {
  std::set<int64_t> steps;
  for (const auto& [step, resumable] : own_) {
    if (resumable) steps.insert(step);
  }
  std::optional<Checkpoint> found = find_latest(steps);
  if (!found && outside_source_) return open(*outside_source_);
  return found;
}

// A new one is whole before an old one goes.
void CheckpointShelf::check_space(const Timetable& timetable, int64_t bytes_each, bool keeps_best) const {
  const int64_t limit = settings_.save_total_limit == 1 && keeps_best ? 2 : settings_.save_total_limit;
  const int64_t most =
      limit == 0 ? std::numeric_limits<int64_t>::max() : std::max<int64_t>(1, limit + 1 - std::ssize(own_));
  const int64_t count = std::min(timetable.saves(), most);
  const auto available = static_cast<int64_t>(fs::space(output_).available);
  if (count <= available / bytes_each) return;
  throw InputError(
      "the disk of output_dir {} has {} free, but the job will keep {} checkpoint{} of {}; free some space, "
      "or change save_total_limit, save_steps or save_strategy",
      settings_.output_dir, bytes_text(available), count, count == 1 ? "" : "s", bytes_text(bytes_each));
}

void CheckpointShelf::add(const fs::path& whole, const SaveId& save, std::optional<int64_t> best_step) {
  // A stop saves in full, perhaps at a step whose model has just been saved.
  if (own_.contains(save.step) && !own_.at(save.step)) link_missing(folder_of(save.step), whole);
  remove(save.step);
  foreign_.erase(save.step);
  fs::rename(whole, folder_of(save.step));
  File(output_, File::Mode::read).sync();
  own_[save.step] = !save.only_model;
  remove_foreign();

  const std::optional<int64_t> spared = newest_step();
  for (auto oldest = own_.begin(); settings_.save_total_limit > 0 &&
                                   std::ssize(own_) > settings_.save_total_limit &&
                                   oldest->first < save.step;) {
    if (oldest->first == spared || oldest->first == best_step) {
      ++oldest;
    } else {
      remove(oldest->first);
      oldest = own_.erase(oldest);
    }
  }
}

void CheckpointShelf::remove_foreign() {
  for (const int64_t step : std::exchange(foreign_, {})) remove(step);
}

// It loses its name first, so that no half of a checkpoint ever has one.
void CheckpointShelf::remove(int64_t step) const {
  if (!fs::exists(folder_of(step))) return;
  const fs::path bin = OutputFolder::saving_in(output_) / "removed";
  fs::create_directories(bin);
  fs::rename(folder_of(step), bin / name_for(step));
  fs::remove_all(bin);
}

std::optional<int64_t> CheckpointShelf::newest_step() const {
  const auto newest =
      std::find_if(own_.rbegin(), own_.rend(), [](const auto& entry) { return entry.second; });
  return newest == own_.rend() ? std::nullopt : std::optional(newest->first);
}

}  // namespace troupe
