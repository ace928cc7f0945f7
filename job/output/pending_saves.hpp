// One attempt's saves in progress. Each becomes a checkpoint when every rank has written its part.
#pragma once

#include "job/output/checkpoint_store.hpp"
#include "job/output/history.hpp"
#include "job/setup/prepared_job.hpp"

namespace troupe {

class PendingSaves {
 public:
  // Called for a save whose files vanished. A restart can make that save again.
  using OnLost = std::function<void(std::string reason)>;

  // Clears what an earlier attempt left in `folder`, so its ranks must be gone.
  PendingSaves(const PreparedJob& job, int64_t ranks, std::filesystem::path folder,
               CheckpointStore& checkpoints, spdlog::logger& log, OnLost on_lost);

  // begin() and add() may come in either order. For a save of the model alone, begin() lays out the files,
  // and returns whether it could.
  bool begin(const control::Saving& saving, History& history,
             const std::function<void(const std::filesystem::path&)>& write_more);
  void add(const control::Saved& saved);

  // Where the best checkpoint is tracked, a save waits for its step's evaluation, so that it can say whether
  // it is the best. This ends the wait, after an evaluation or a stop.
  void release(History& history);

 private:
  struct Save {
    std::optional<Manifest> manifest;
    std::vector<SavedPiece> pieces;
    std::set<std::filesystem::path> files;  // Those that have been seen in its folder, and so must stay.
    int64_t ranks_done = 0;
    bool awaits_evaluation = false;
    std::optional<int64_t> best_step;
    std::string error;  // Why it will not become a checkpoint.
  };

  // An earlier save's folder, which may not be a checkpoint yet. Empty if there is none.
  std::filesystem::path folder_before(const SaveId& id) const;
  void record(const SaveId& id, History& history);
  // Failing to write ends the job with a RunError, unless a file has vanished or the final model comes
  // next.
  void attempt(const SaveId& id, const std::function<void(const std::filesystem::path& folder)>& write);
  void commit_if_whole(const SaveId& id);

  const PreparedJob& job_;
  const int64_t ranks_;
  const std::filesystem::path folder_;
  CheckpointStore& checkpoints_;
  spdlog::logger& log_;
  OnLost on_lost_;
  std::map<SaveId, Save> saves_;
};

}  // namespace troupe
