// Owns the staging memory and the files. It reads and writes this rank's share of the state box by box, so no
// rank ever holds a whole model, and a save takes no second copy.
#pragma once

#include <filesystem>

#include "actors/rank/directory.hpp"
#include "comm/rendezvous.hpp"

namespace troupe {

class Checkpointer {
 public:
  Checkpointer(const Parameters& parameters, const control::Assignment& assignment, Axis world,
               Rendezvous& rendezvous, Device& device, Stream& stream, const Directory& directory);

  // For setting up, before the first message. Without a checkpoint the moments stay zero. Frozen
  // weights are in no checkpoint.
  void load(const std::vector<StateSlices>& states, StartingWeights& start);

  void on(const message::StateLent& lent);

 private:
  void save_pieces(const SaveId& id, const std::vector<StateSlices>& states);
  void write_model(const std::filesystem::path& folder, const std::string& occasion,
                   const std::vector<UnitSlice>& weights);
  void return_state(const SaveId& id);
  std::filesystem::path folder_for(const SaveId& id) const {
    return std::filesystem::path(assignment_.saving_folder) / id.text();
  }

  const Parameters& parameters_;
  const control::Assignment assignment_;
  const Axis world_;
  Rendezvous& rendezvous_;
  Stream& stream_;
  const Directory& directory_;
  WeightTransfer transfer_;
};

// The key that the supervisor puts once it has laid out the model files of a save.
inline std::string laid_out_key(const SaveId& id) { return "laid out/" + id.text(); }

}  // namespace troupe
