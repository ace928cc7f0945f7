// The memory that one rank may take.
#pragma once

#include <limits>
#include <string>

#include "actors/service/job_setup.hpp"
#include "core/memory_use.hpp"

namespace troupe {

struct MemoryLimit {
  // On a device, the rest is left for the driver, NCCL and the libraries' workspaces.
  static constexpr int64_t usable_percent = 95;
  static constexpr int64_t none = std::numeric_limits<int64_t>::max();

  // From device_memory, the GPUs and this host's memory.
  static MemoryLimit of(const JobSetup& setup);

  // Says what is too much, if anything is.
  std::optional<std::string> objection_to(const MemoryUse& use) const;
  bool admits(const MemoryUse& use) const { return !objection_to(use); }

  int64_t device = none;
  int64_t host = none;
  bool device_is_host = false;
};

}  // namespace troupe
