// One attempt's saves in progress. Each becomes a checkpoint when every rank has written its part.
#pragma once

#include "actors/service/checkpoint_shelf.hpp"
#include "actors/service/history.hpp"
#include "actors/service/prepared_job.hpp"

namespace troupe {

class PendingSaves {
 public:
  // Clears what an earlier attempt left in `folder`, so its ranks must be gone.
  PendingSaves(const PreparedJob& job, std::filesystem::path folder, CheckpointShelf& shelf,
               spdlog::logger& log);

  // These come in either order. For a model alone, the first lays out its files.
  void begin(const control::Saving& saving, const History& history);
  void add(const control::Saved& saved);

  // Where the best checkpoint is tracked, a save waits for its step's evaluation, so that it can say whether
  // it is the best. This ends the wait, after an evaluation or a stop.
  void release(const History& history);

 private:
  struct Save {
    std::optional<Manifest> manifest;
    std::vector<SavedPiece> pieces;
    int64_t ranks_done = 0;
    bool awaits_evaluation = false;
    std::optional<int64_t> best_step;
  };

  void record(const SaveId& id, const History& history);
  void commit_if_whole(const SaveId& id);

  const PreparedJob& job_;
  const std::filesystem::path folder_;
  CheckpointShelf& shelf_;
  spdlog::logger& log_;
  std::map<SaveId, Save> saves_;
};

}  // namespace troupe
