#include "job/output/checkpoint_store.hpp"

#include <spdlog/logger.h>

#include <algorithm>

#include "config/byte_count.hpp"
#include "config/number.hpp"
#include "core/environment.hpp"
#include "io/checkpoint/piece_files.hpp"
#include "io/checksum.hpp"
#include "job/output/job_files.hpp"
#include "job/output/resumption.hpp"
#include "model/weights/model_folder.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// In format 1, an empty file in each checkpoint that a later job had leave to remove. `latest` must not take
// such a checkpoint for that job's.
constexpr std::string_view superseded_mark = "superseded";

bool wants_latest(const Settings& settings) { return settings.resume_from_checkpoint == "latest"; }

bool is_superseded(const fs::path& checkpoint) { return is_present(checkpoint / superseded_mark); }

bool has_file(const fs::path& checkpoint, const std::function<bool(const std::string&)>& is_named) {
  std::error_code absent;
  return std::any_of(fs::directory_iterator(checkpoint, absent), fs::directory_iterator(),
                     [&](const fs::directory_entry& entry) { return is_named(entry.path().filename()); });
}

bool has_pieces(const fs::path& checkpoint) {
  return has_file(checkpoint, [](const std::string& name) {
    return name.starts_with("rank-") && name.ends_with(".safetensors");
  });
}

// Even a half-deleted checkpoint of troupe's is told from, say, one of transformers'.
bool is_another_programs(const fs::path& checkpoint) {
  if (is_present(checkpoint / Manifest::file_name) || has_pieces(checkpoint)) return false;
  return is_file(checkpoint) || has_file(checkpoint, [](const std::string& name) {
           return name != "trainer_state.json" && name != superseded_mark && name != job_file_name &&
                  name != ModelOutline::folder_in("") && !name.starts_with("log-");
         });
}

// Opening the checkpoint will say what is wrong with one that cannot be read.
std::optional<Manifest> manifest_in(const fs::path& checkpoint) {
  try {
    return Manifest::read(checkpoint);
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

// Stands in a lineage between a checkpoint in another folder and the run that resumed from it.
std::string fork_from(const Manifest& checkpoint) {
  return fmt::format("fork-{}", checksum_text(checksum_of_text(checkpoint.history)));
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
  if (number < 1 || number > 1e15 || name != CheckpointStore::name_for(static_cast<int64_t>(number)))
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
    if (fs::equivalent(folder, fs::path(settings.output_dir) / CheckpointStore::name_for(step), absent))
      return step;
  }
  return std::nullopt;
}

}  // namespace

CheckpointStore::Stock CheckpointStore::stock_in(const fs::path& output) {
  Stock stock = Stock::none;
  for (const int64_t step : steps_in(output)) {
    const fs::path folder = output / name_for(step);
    if (is_superseded(folder) || is_another_programs(folder)) continue;
    if (has_pieces(folder)) return Stock::resumable;
    stock = Stock::only_models;
  }
  return stock;
}

bool CheckpointStore::continues_in_place(const Settings& settings) {
  return wants_latest(settings) ? !steps_in(settings.output_dir).empty()
                                : step_of(settings.resume_from_checkpoint, settings).has_value();
}

std::optional<Manifest> CheckpointStore::peek(const Settings& settings) {
  std::vector<fs::path> folders;
  if (wants_latest(settings)) {
    for (const int64_t step : steps_in(settings.output_dir))
      folders.push_back(fs::path(settings.output_dir) / name_for(step));
    std::erase_if(folders, is_superseded);
  } else if (!settings.resume_from_checkpoint.empty()) {
    folders.emplace_back(settings.resume_from_checkpoint);
  }
  std::ranges::reverse(folders);
  for (const fs::path& folder : folders) {
    if (std::optional<Manifest> manifest = manifest_in(folder)) return manifest;
  }
  return std::nullopt;
}

CheckpointStore::CheckpointStore(const Settings& settings, const JobRequest& request,
                                 const OutputFolder& output, JobObserver& observer)
    : settings_(settings), request_(request), output_(output), observer_(observer) {
  for (const std::string& source : {settings.model_name_or_path, settings.adapter_name_or_path}) {
    if (step_of(source, settings))
      throw InputError(
          "{} is a checkpoint in output_dir, which this job might remove; choose another output_dir, or go "
          "on from it with resume_from_checkpoint",
          source);
  }
  if (!request.lineage.empty()) refuse_other_runs();
  find_asked_for();
  repeated_ = repeated_run();
  if (const std::optional<std::string> difference =
          repeated_ ? difference_from(*repeated_, settings) : std::nullopt) {
    difference_ = *difference;
    repeated_.reset();
  }
  if (!repeated_) sort_out();
}

void CheckpointStore::refuse_other_runs() const {
  for (const int64_t step : current_steps()) {
    const std::optional<Manifest> manifest = manifest_in(folder_of(step));
    if (!manifest || manifest->belongs_to(request_.lineage)) continue;
    throw InputError(
        "output_dir {} now holds {} of another run, which used it while this job was not running",
        settings_.output_dir, name_for(step));
  }
}

void CheckpointStore::find_asked_for() {
  const std::string& asked = settings_.resume_from_checkpoint;
  if (wants_latest(settings_)) {
    const std::set<int64_t> steps = current_steps();
    source_ = find_latest(steps);
    if (!source_ && !steps.empty())
      throw InputError(
          "no run can resume from any checkpoint in {}; to start over, pass --overwrite_output_dir instead "
          "of resume_from_checkpoint",
          settings_.output_dir);
  } else if (const std::optional<int64_t> step = step_of(asked, settings_)) {
    source_ = open(name_for(*step));
  } else if (!asked.empty()) {
    if (!fs::is_directory(asked))
      throw InputError("resume_from_checkpoint {} is not a folder; name a checkpoint, or latest", asked);
    source_ = open(outside_source_.emplace(fs::absolute(asked)));
  }
}

std::set<int64_t> CheckpointStore::current_steps() const {
  std::set<int64_t> steps = steps_in(output_.path());
  std::erase_if(steps, [&](int64_t step) { return is_superseded(folder_of(step)); });
  return steps;
}

// Nothing tells whether an app's hooks, or the rows that it feeds, are still the same. A job that names a
// checkpoint elsewhere is repeated only by a run that began from that.
std::optional<Manifest> CheckpointStore::repeated_run() const {
  if ((!settings_.resume_from_checkpoint.empty() && !outside_source_) || settings_.starts_over ||
      request_.feed != nullptr || !request_.rank_program.empty())
    return std::nullopt;
  const std::set<int64_t> steps = current_steps();
  for (const int64_t step : std::vector(steps.rbegin(), steps.rend())) {
    std::optional<Manifest> manifest = manifest_in(folder_of(step));
    if (!manifest || manifest->only_model) continue;
    if (source_ && std::ranges::count(manifest->lineage, fork_from(source_->manifest)) == 0) break;
    return manifest;
  }
  return std::nullopt;
}

std::optional<Checkpoint> CheckpointStore::take_source(const Manifest& run) {
  if (repeated_) {
    difference_ = difference_from(*repeated_, settings_, &run).value_or("");
    std::set<int64_t> steps = current_steps();
    std::erase_if(steps, [&](int64_t step) { return is_another_programs(folder_of(step)); });
    std::optional<Checkpoint> newest = difference_.empty() ? find_latest(steps) : std::nullopt;
    if (newest && !difference_from(newest->manifest, settings_, &run)) {
      source_ = std::move(newest);
      outside_source_.reset();
    }
    sort_out();
  }
  if (wants_latest(settings_) && !source_)
    observer_.log().warn("output_dir {} has no checkpoint yet of this run, which starts from its beginning",
                         settings_.output_dir);
  return std::exchange(source_, std::nullopt);
}

// A checkpoint that is passed over as damaged is neither this run's nor another's. It stays until the run
// needs its name.
void CheckpointStore::sort_out() {
  lineage_ = !request_.lineage.empty() ? request_.lineage
             : source_                 ? source_->manifest.lineage
                                       : std::vector<std::string>();
  if (request_.lineage.empty() && outside_source_) lineage_.push_back(fork_from(source_->manifest));
  if (request_.lineage.empty() || lineage_.back() == Manifest::format_1_run)
    lineage_.push_back(random_token(8));
  const int64_t source_step = source_ && !outside_source_ ? step_in(source_->path).value() : 0;
  const bool takes_newest = source_step > 0 && (wants_latest(settings_) || repeated_);
  // Naming a superseded checkpoint takes its run up again.
  const bool revives = source_step > 0 && is_superseded(folder_of(source_step));
  for (const int64_t step : steps_in(output_.path())) {
    const fs::path folder = folder_of(step);
    const std::optional<Manifest> manifest = manifest_in(folder);
    // An earlier resume from the same checkpoint may have left later ones that cannot be resumed from.
    const bool is_related =
        manifest && (manifest->belongs_to(lineage_) || (takes_newest && manifest->lineage[0] == lineage_[0]));
    const bool is_ours = is_related && is_superseded(folder) == revives;
    const bool will_be_made_again =
        is_ours && manifest->only_model &&
        (!request_.lineage.empty() || (takes_newest && !difference_from(*manifest, settings_)));
    if (is_ours && (step <= source_step || will_be_made_again)) {
      own_[step] = !manifest->only_model;
    } else if (is_another_programs(folder) || (manifest && !is_ours) ||
               (!takes_newest && step >= source_step)) {
      foreign_.insert(step);
    }
  }
  if (!foreign_.empty() && !settings_.overwrite_output_dir) refuse_foreign();
}

void CheckpointStore::refuse_foreign() const {
  const int64_t newest = *foreign_.rbegin();
  std::string way_on = fmt::format("{}. Go on from it with --resume_from_checkpoint latest",
                                   difference_.empty() ? "" : ", and " + difference_);
  if (is_superseded(folder_of(newest)))
    way_on =
        ", of a run that a later job began to overwrite. Go on from it by naming it in "
        "resume_from_checkpoint";
  if (is_another_programs(folder_of(newest))) way_on = ", which troupe did not write. Move it";
  throw InputError(
      "output_dir {} already holds {}{}, choose another folder, or pass --overwrite_output_dir to set it{} "
      "aside",
      settings_.output_dir, name_for(newest), way_on,
      foreign_.size() > 1 ? fmt::format(" and {} more", foreign_.size() - 1) : "");
}

void CheckpointStore::set_foreign_aside() {
  if (!foreign_.empty()) set_aside(std::exchange(foreign_, {}));
  for (const auto& [step, resumable] : own_) {
    if (is_superseded(folder_of(step))) fs::remove(folder_of(step) / superseded_mark);
  }
}

// The oldest goes first, so that a run whose checkpoints are half moved can still resume from its newest.
void CheckpointStore::set_aside(const std::set<int64_t>& steps) {
  const auto place = [](int number) { return fs::path("earlier-runs") / std::to_string(number); };
  int number = 1;
  while (is_present(output_.path() / place(number))) ++number;
  fs::create_directories(output_.path() / place(number));
  for (const int64_t step : steps)
    fs::rename(folder_of(step), output_.path() / place(number) / name_for(step));
  observer_.log().warn("set aside {}{} in {}{}", name_for(*steps.rbegin()),
                       steps.size() > 1 ? fmt::format(" and {} more", steps.size() - 1) : "",
                       (settings_.output_dir / place(number)).string(),
                       difference_.empty() ? "" : ", since " + std::exchange(difference_, ""));
}

Checkpoint CheckpointStore::open(const fs::path& path, bool is_verified) const {
  const fs::path folder = output_.path() / path;
  if (!fs::exists(folder / Manifest::file_name))
    throw InputError("{} is missing, so this is not a whole checkpoint of troupe's",
                     (folder / Manifest::file_name).string());
  Manifest manifest = Manifest::read(folder);
  if (!lineage_.empty() && !manifest.belongs_to(lineage_))
    throw InputError("{} is now of another run", folder.string());
  if (manifest.only_model)
    throw InputError("{} was saved with save_only_model, so it serves only as a model_name_or_path",
                     folder.string());
  if (is_verified) return {path, std::move(manifest)};
  try {
    PieceReader(folder, manifest.pieces).verify([&](int64_t done, int64_t total) {
      if (request_.stop.stop_requested()) throw JobStopped();
      observer_.on_transfer("Checking " + folder.filename().string(), done, total);
    });
  } catch (const RunError& unreadable) {
    throw InputError("{}", unreadable.what());
  }
  return {path, std::move(manifest)};
}

std::optional<Checkpoint> CheckpointStore::find_latest(const std::set<int64_t>& steps,
                                                       std::optional<int64_t> verified_step) {
  for (const int64_t step : std::vector(steps.rbegin(), steps.rend())) {
    try {
      return open(name_for(step), step == verified_step);
    } catch (const NewerFormat&) {
      throw;
    } catch (const InputError& error) {
      observer_.log().warn("passing over {}: {}", name_for(step), error.what());
      own_.erase(step);
    }
  }
  return std::nullopt;
}

std::optional<Checkpoint> CheckpointStore::newest_sound(std::optional<int64_t> verified_step) {
  std::set<int64_t> steps;
  for (const auto& [step, resumable] : own_) {
    if (resumable) steps.insert(step);
  }
  std::optional<Checkpoint> found = find_latest(steps, verified_step);
  if (!found && outside_source_) return open(*outside_source_);
  return found;
}

// A new one is whole before an old one goes.
void CheckpointStore::check_space(const StepSchedule& schedule, int64_t bytes_each, bool keeps_best) const {
  const int64_t limit = settings_.save_total_limit == 1 && keeps_best ? 2 : settings_.save_total_limit;
  const int64_t most =
      limit == 0 ? std::numeric_limits<int64_t>::max() : std::max<int64_t>(1, limit + 1 - std::ssize(own_));
  // Nobody knows how often a run will improve.
  const int64_t count =
      std::min(std::max<int64_t>(settings_.saves_each_best() ? 2 : 0, schedule.saves()), most);
  const auto available = static_cast<int64_t>(fs::space(output_.path()).available);
  if (count <= available / bytes_each) return;
  throw InputError(
      "the disk of output_dir {} has {} free, but the job will keep {} checkpoint{} of {}; free some space, "
      "or change save_total_limit, save_steps or save_strategy",
      settings_.output_dir, bytes_text(available), count, count == 1 ? "" : "s", bytes_text(bytes_each));
}

bool CheckpointStore::add(const fs::path& whole, const std::set<fs::path>& files, const SaveId& save,
                          std::optional<int64_t> best_step) {
  const auto has_files = [&](const fs::path& folder) {
    return std::ranges::all_of(files, [&](const fs::path& name) { return is_present(folder / name); });
  };
  output_.check_claim();
  if (!has_files(whole)) return false;
  // A stop saves in full, perhaps at a step whose model has just been saved.
  if (own_.contains(save.step) && !own_.at(save.step) && is_present(folder_of(save.step)))
    link_missing(folder_of(save.step), whole);
  if (own_.contains(save.step)) remove(save.step);
  if (is_present(folder_of(save.step))) set_aside({save.step});
  fs::rename(whole, folder_of(save.step));
  // Whatever clears temporary folders could reach it until now, and an older checkpoint is about to go.
  if (!has_files(folder_of(save.step))) {
    remove(save.step);
    own_.erase(save.step);
    return false;
  }
  File(output_.path(), File::Mode::read).sync();
  own_[save.step] = !save.only_model;
  folder_with_log_ = folder_of(save.step);
  trim(save.step, best_step);
  return true;
}

void CheckpointStore::trim(int64_t step, std::optional<int64_t> best_step) {
  const std::optional<int64_t> spared = newest_step();
  for (auto oldest = own_.begin(); settings_.save_total_limit > 0 &&
                                   std::ssize(own_) > settings_.save_total_limit && oldest != own_.end() &&
                                   oldest->first < step;) {
    if (oldest->first == spared || oldest->first == best_step) {
      ++oldest;
    } else {
      remove(oldest->first);
      oldest = own_.erase(oldest);
    }
  }
}

// It loses its name first, so that no half of a checkpoint ever has one.
void CheckpointStore::remove(int64_t step) const {
  if (!fs::exists(folder_of(step))) return;
  const fs::path bin = OutputFolder::saving_in(output_.path()) / "removed";
  fs::create_directories(bin);
  fs::rename(folder_of(step), bin / name_for(step));
  fs::remove_all(bin);
}

std::optional<int64_t> CheckpointStore::newest_step() const {
  const auto newest =
      std::find_if(own_.rbegin(), own_.rend(), [](const auto& entry) { return entry.second; });
  return newest == own_.rend() ? std::nullopt : std::optional(newest->first);
}

}  // namespace troupe
