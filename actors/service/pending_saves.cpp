#include "actors/service/pending_saves.hpp"

#include <spdlog/logger.h>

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
  history.write(folder, false);
  Manifest& manifest =
      saves_[saving.save].manifest.emplace(describe_run(job_.setup().settings, job_.inputs()));
  manifest.cursor = job_.timetable().cursor_after(saving.save.step);
  manifest.updates = saving.updates;
  manifest.history = history.state();
  manifest.only_model = saving.save.only_model;
  commit_if_whole(saving.save);
}

void PendingSaves::add(const control::Saved& saved) {
  Save& save = saves_[saved.save];
  save.pieces.insert(save.pieces.end(), saved.pieces.begin(), saved.pieces.end());
  ++save.ranks_done;
  commit_if_whole(saved.save);
}

void PendingSaves::commit_if_whole(const SaveId& id) {
  Save& save = saves_.at(id);
  if (!save.manifest || save.ranks_done < job_.setup().mesh.ranks()) return;
  const std::filesystem::path folder = folder_ / id.text();
  save.manifest->pieces = std::move(save.pieces);
  save.manifest->write(folder);
  sync_contents(folder);
  shelf_.add(folder, id);
  log_.info("Saved {}", CheckpointShelf::name_for(id.step));
  saves_.erase(id);
}

}  // namespace troupe
