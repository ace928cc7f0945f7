// The memory that one rank may take, and the hardware that it is the memory of.
#pragma once

#include <limits>
#include <string>

#include "core/memory_use.hpp"
#include "job/setup/job_setup.hpp"

namespace troupe {

struct MemoryLimit {
  static constexpr int64_t none = std::numeric_limits<int64_t>::max();

  // From device_memory, the GPUs' free memory and this host's memory.
  static MemoryLimit of(const JobSetup& setup);
  // For so many ranks on a host, which use these GPUs.
  static MemoryLimit of(const machines::Hardware& hardware, int64_t ranks_on_host, std::span<const Gpu> gpus);

  // Sets aside what another process takes of a rank's device.
  void reserve(int64_t bytes) {
    if (capability > 0 && device != none) device -= bytes;
    if (capability == 0 && host != none) host -= bytes;
  }

  // Says what is too much, if anything is.
  std::optional<std::string> objection_to(const MemoryUse& use) const;
  bool admits(const MemoryUse& use) const { return !objection_to(use); }

  // The remainder covers what no plan counts: rounding on a GPU, and on the CPU the kernels' scratch too.
  int64_t usable_percent() const { return capability > 0 ? 98 : 95; }
  int64_t usable_on_device() const { return device / 100 * usable_percent(); }

  int64_t on_host(const MemoryUse& use) const {
    return use.offloaded + (capability == 0 ? use.on_device() : 0);
  }

  int64_t device = none;
  int64_t host = none;
  bool device_is_given = false;
  int capability = 0;  // Of the GPUs, or 0 if the device is the host.
  int64_t ranks_on_host = 1;
  bool seems_to_have_nvlink = false;
};

}  // namespace troupe
