// Owns the staging memory and the files. It writes this rank's share of the weights, box by box, so no
// rank ever holds a whole model.
#pragma once

#include <filesystem>

#include "actors/rank/directory.hpp"
#include "comm/rendezvous.hpp"

namespace troupe {

class Checkpointer {
 public:
  // With a rendezvous, the ranks write one after another. Hosts that write into the same page of a network
  // file at once can undo each other's bytes.
  struct Destination {
    std::filesystem::path folder;
    int64_t rank = 0;
    Rendezvous* turns = nullptr;
  };

  Checkpointer(const Parameters& parameters, Destination destination, Device& device, Stream& stream,
               const Directory& directory);

  // For setting up, before the first message.
  void load(const std::filesystem::path& model_folder, const std::vector<UnitSlice>& slices);

  void on(const message::Masters& masters);

 private:
  void write(const std::vector<UnitSlice>& slices);

  const Destination destination_;
  Stream& stream_;
  const Directory& directory_;
  WeightTransfer transfer_;
};

}  // namespace troupe
