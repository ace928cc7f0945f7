// The bytes of tensor memory that one rank has, by kind.
#pragma once

#include <cstdint>

namespace troupe {

struct MemoryUse {
  // On the device.
  int64_t weights = 0;
  int64_t gradients = 0;
  int64_t optimizer = 0;
  int64_t buffers = 0;  // Whole units, gathered or awaiting reduction.
  int64_t activations = 0;
  int64_t workspaces = 0;  // What a GPU's context, libraries and communicators may take.

  int64_t offloaded = 0;  // In pinned host memory.

  int64_t on_device() const { return weights + gradients + optimizer + buffers + activations + workspaces; }
  bool operator==(const MemoryUse&) const = default;
};

}  // namespace troupe
