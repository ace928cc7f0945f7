// Owns the staging memory and the files. It writes this rank's share of the weights, box by box, so no
// rank ever holds a whole model.
#pragma once

#include <filesystem>

#include "actors/rank/directory.hpp"

namespace troupe {

class Checkpointer {
 public:
  Checkpointer(const Parameters& parameters, std::filesystem::path export_folder, Device& device,
               Stream& stream, const Directory& directory);

  // For setting up, before the first message.
  void load(const std::filesystem::path& model_folder, const std::vector<UnitSlice>& slices);

  void on(const message::Masters& masters);

 private:
  const std::filesystem::path export_folder_;
  Stream& stream_;
  const Directory& directory_;
  WeightTransfer transfer_;
};

}  // namespace troupe
