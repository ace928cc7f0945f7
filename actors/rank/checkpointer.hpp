// Owns the staging memory and the files. It reads and writes this rank's share of the state box by box, so no
// rank ever holds a whole model, and a save takes no second copy.
#pragma once

#include <filesystem>
#include <functional>

#include "actors/rank/directory.hpp"
#include "actors/rank/state_progress.hpp"
#include "comm/rendezvous.hpp"

namespace troupe {

class PieceWriter;

class Checkpointer {
 public:
  Checkpointer(const Parameters& parameters, const control::Assignment& assignment, int64_t last_step,
               Axis world, Rendezvous& rendezvous, Device& device, Stream& stream, StateProgress& progress,
               const Directory& directory);

  // For setting up, while no round is in flight. Unless it `resumes` from a checkpoint or a snapshot, the
  // moments stay zero. Frozen weights are in neither. The starting weights are opened only if they are
  // needed.
  void load(const std::vector<StateSlices>& states, bool resumes,
            const std::function<StartingWeights&()>& start);

  // Sizes the buffers for snapshots of these states, so that their owner can tell whether it has room.
  void lay_out_snapshots(const std::vector<StateSlices>& states) const;

  void on(const message::StateLent& lent);

 private:
  void save_pieces(const SaveId& id, const std::vector<StateSlices>& states);
  void take_snapshot(const SaveId& id, const std::vector<StateSlices>& states);
  void write_pieces(const PieceWriter& writer, const std::vector<StateSlices>& states,
                    std::vector<SavedPiece>& pieces);
  std::vector<SavedPiece> pieces_of(const std::vector<StateSlices>& states) const;
  void write_model(const std::filesystem::path& folder, const std::string& occasion,
                   const std::vector<UnitSlice>& weights);
  void return_state(const SaveId& id);
  std::filesystem::path folder_for(const SaveId& id) const {
    return std::filesystem::path(assignment_.saving_folder) / id.text();
  }

  const Parameters& parameters_;
  const control::Assignment assignment_;
  const int64_t last_step_;
  const Axis world_;
  Rendezvous& rendezvous_;
  Stream& stream_;
  StateProgress& progress_;
  const Directory& directory_;
  WeightTransfer transfer_;
};

// The rendezvous key that the supervisor puts once it has laid out the model files of a save. Its value is
// empty, unless the save is given up.
inline std::string laid_out_key(const SaveId& id) { return "laid out/" + id.text(); }

// The key for the final model's files. When a rank asks for it, the supervisor restores any that vanished.
inline constexpr const char* export_key = "laid out/export";

}  // namespace troupe
