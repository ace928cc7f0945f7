#include "job/output/pending_saves.hpp"

#include <spdlog/logger.h>

#include "io/checkpoint/piece_files.hpp"
#include "job/output/job_files.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// Hidden ones are the file system's own, and come and go.
std::set<fs::path> files_under(const fs::path& folder) {
  std::set<fs::path> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.path().filename().string().starts_with('.'))
      files.insert(entry.path().lexically_relative(folder));
  }
  return files;
}

}  // namespace

PendingSaves::PendingSaves(const PreparedJob& job, int64_t ranks, fs::path folder,
                           CheckpointStore& checkpoints, spdlog::logger& log, OnLost on_lost)
    : job_(job),
      ranks_(ranks),
      folder_(std::move(folder)),
      checkpoints_(checkpoints),
      log_(log),
      on_lost_(std::move(on_lost)) {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

bool PendingSaves::begin(const control::Saving& saving, History& history,
                         const std::function<void(const fs::path&)>& write_more) {
  Save& save = saves_[saving.save];
  Manifest& manifest = save.manifest.emplace(job_.description());
  manifest.lineage = checkpoints_.lineage();
  manifest.cursor = job_.inputs().cursor_after(job_.schedule(), saving.save.step);
  manifest.updates = saving.updates;
  manifest.only_model = saving.save.only_model;
  save.awaits_evaluation = job_.setup().settings.tracks_best() &&
                           job_.schedule().evaluates_after(saving.save.step) &&
                           !history.ends_with_evaluation();
  attempt(saving.save, [&](const fs::path& folder) {
    fs::create_directories(folder);
    saving.save.only_model ? job_.outline().lay_out(folder)
                           : job_.outline().keep_in(folder, folder_before(saving.save));
    write_file(folder / job_file_name, job_file_text(job_.setup()));
    if (!saving.save.only_model) write_more(folder);
    save.files = files_under(folder);
  });
  const bool is_laid_out = save.error.empty();
  if (!save.awaits_evaluation) record(saving.save, history);
  return is_laid_out;
}

fs::path PendingSaves::folder_before(const SaveId& id) const {
  for (const auto& [other, save] : saves_) {
    if (other.step < id.step && save.manifest) return folder_ / other.text();
  }
  return checkpoints_.folder_with_log();
}

// A stop's full checkpoint takes in the model of the same step, so that goes first.
void PendingSaves::release(History& history) {
  for (const bool only_model : {true, false}) {
    const SaveId id{history.steps_done(), only_model};
    if (saves_.contains(id) && std::exchange(saves_[id].awaits_evaluation, false)) record(id, history);
  }
}

void PendingSaves::record(const SaveId& id, History& history) {
  Save& save = saves_.at(id);
  attempt(id, [&](const fs::path& folder) {
    save.manifest->history = history.save(folder, checkpoints_.folder_with_log());
    save.files.merge(files_under(folder));
  });
  if (history.best()) save.best_step = history.best()->step;
  commit_if_whole(id);
}

void PendingSaves::add(const control::Saved& saved) {
  Save& save = saves_[saved.save];
  save.pieces.insert(save.pieces.end(), saved.pieces.begin(), saved.pieces.end());
  if (save.error.empty()) save.error = saved.error;
  ++save.ranks_done;
  commit_if_whole(saved.save);
}

void PendingSaves::attempt(const SaveId& id, const std::function<void(const fs::path&)>& write) {
  Save& save = saves_.at(id);
  const fs::path folder = folder_ / id.text();
  try {
    if (save.error.empty()) write(folder);
  } catch (const std::runtime_error& error) {
    const bool has_vanished = is_about_missing_file(error) || !is_present(folder);
    if (id.step != job_.schedule().steps() && !has_vanished) throw RunError("{}", error.what());
    save.error = error.what();
  }
}

void PendingSaves::commit_if_whole(const SaveId& id) {
  Save& save = saves_.at(id);
  if (!save.manifest || save.awaits_evaluation || save.ranks_done < ranks_) return;
  attempt(id, [&](const fs::path& folder) {
    save.files.insert({"trainer_state.json", Manifest::file_name, job_file_name});
    for (const SavedPiece& piece : save.pieces) save.files.insert(piece_file("", piece.writer));
    save.manifest->pieces = std::move(save.pieces);
    save.manifest->write(folder);
    sync_contents(folder);
    if (!checkpoints_.add(folder, save.files, id, save.best_step))
      save.error = fmt::format("files vanished from {}", folder.string());
  });
  const std::string name = CheckpointStore::name_for(id.step);
  if (save.error.empty()) {
    log_.info("Saved {}", name);
  } else if (id.step == job_.schedule().steps()) {
    log_.warn("{} could not be saved: {}. The model has its own space", name, save.error);
    std::error_code ignored;
    fs::remove_all(folder_ / id.text(), ignored);
  } else {
    on_lost_(fmt::format("{} could not be saved: {}", name, save.error));
  }
  saves_.erase(id);
}

}  // namespace troupe
