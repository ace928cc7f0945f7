#include "actors/service/pending_saves.hpp"

#include <spdlog/logger.h>

#include "actors/service/best_model.hpp"
#include "actors/service/resumption.hpp"

namespace troupe {

PendingSaves::PendingSaves(const PreparedJob& job, std::filesystem::path folder, CheckpointShelf& shelf,
                           spdlog::logger& log)
    : job_(job), folder_(std::move(folder)), shelf_(shelf), log_(log) {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

void PendingSaves::begin(const control::Saving& saving, const History& history) {
  const std::filesystem::path folder = folder_ / saving.save.text();
  std::filesystem::create_directories(folder);
  if (saving.save.only_model) job_.lay_out_model(folder);
  Save& save = saves_[saving.save];
  Manifest& manifest = save.manifest.emplace(describe_run(job_.setup().settings, job_.inputs()));
  manifest.cursor = job_.inputs().cursor_after(job_.timetable(), saving.save.step);
  manifest.updates = saving.updates;
  manifest.only_model = saving.save.only_model;
  save.awaits_evaluation = BestModel::is_tracked(job_.setup().settings) &&
                           job_.timetable().evaluates_after(saving.save.step) &&
                           !history.ends_with_evaluation();
  if (!save.awaits_evaluation) record(saving.save, history);
}

// A stop's full checkpoint takes in the model of the same step, so that goes first.
void PendingSaves::release(const History& history) {
  for (const bool only_model : {true, false}) {
    const SaveId id{history.steps_done(), only_model};
    if (saves_.contains(id) && std::exchange(saves_[id].awaits_evaluation, false)) record(id, history);
  }
}

void PendingSaves::record(const SaveId& id, const History& history) {
  Save& save = saves_.at(id);
  history.write(folder_ / id.text());
  save.manifest->history = history.state();
  if (history.best()) save.best_step = history.best()->step;
  commit_if_whole(id);
}

void PendingSaves::add(const control::Saved& saved) {
  Save& save = saves_[saved.save];
  save.pieces.insert(save.pieces.end(), saved.pieces.begin(), saved.pieces.end());
  ++save.ranks_done;
  commit_if_whole(saved.save);
}

void PendingSaves::commit_if_whole(const SaveId& id) {
  Save& save = saves_.at(id);
  if (!save.manifest || save.awaits_evaluation || save.ranks_done < job_.setup().mesh.ranks()) return;
  const std::filesystem::path folder = folder_ / id.text();
  save.manifest->pieces = std::move(save.pieces);
  save.manifest->write(folder);
  sync_contents(folder);
  shelf_.add(folder, id, save.best_step);
  log_.info("Saved {}", CheckpointShelf::name_for(id.step));
  saves_.erase(id);
}

}  // namespace troupe
