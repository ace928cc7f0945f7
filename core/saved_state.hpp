// What a checkpoint holds of the ranks' state, as they and their supervisor pass it on.
#pragma once

#include <compare>
#include <optional>
#include <string>

#include "core/partition.hpp"

namespace troupe {

// What the updates so far leave on the device, beside tensors.
struct UpdateHistory {
  int64_t updates = 0;
  double loss_scale = 1;
  int64_t spent_credit = 0;
  int64_t clean_steps = 0;
};

// A box of a tensor's weights, or of one of its moments.
struct SavedPiece {
  std::string state;
  std::string tensor;
  Box box;
  uint64_t checksum = 0;
  int64_t writer = 0;  // A rank.
};

// Names one save of a run.
struct SaveId {
  int64_t step = 0;
  bool only_model = false;
  std::optional<int64_t> snapshot;  // Its number, if it goes to host memory and not to the disk.

  // A rank has two, so that the last whole snapshot outlasts the making of the next.
  int64_t buffer() const { return snapshot.value() % 2; }

  auto operator<=>(const SaveId&) const = default;
  std::string text() const { return std::to_string(step) + (only_model ? "-model" : ""); }
};

}  // namespace troupe
