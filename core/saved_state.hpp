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
  std::optional<int64_t> buffer;  // A snapshot goes to this one of a rank's two buffers in host memory.

  auto operator<=>(const SaveId&) const = default;
  std::string text() const { return std::to_string(step) + (only_model ? "-model" : ""); }
};

}  // namespace troupe
