// The speeds that a plan assumes of the hardware. They are round figures for its kind, and none is measured.
#pragma once

#include <span>
#include <string>

#include "comm/cuda_entry.hpp"

namespace troupe {

struct MemoryLimit;

// Whether the GPUs of a host's ranks are all peers, and of a kind that is sold on NVLink boards. Peer access
// alone does not tell, since PCIe has it too.
bool seem_joined_by_nvlink(std::span<const Gpu> visible, int64_t ranks);

// Rates are per second, and of bytes unless they are named otherwise.
struct AssumedRates {
  struct Link {
    std::string_view setting;  // As gpu_link spells it.
    std::string_view name;
    double rate = 0;
    double latency = 0;  // The seconds that each collective takes on top.
  };

  static AssumedRates of(const Settings& settings, const MemoryLimit& limit);

  // The link that rank 0 has in a group, with its share of the rate.
  Link link_of(GroupKind group, const Mesh& mesh) const;

  // Two lines for a person.
  std::string text() const;

  Link link;     // Within a host.
  Link network;  // For all the ranks of a host together.
  int64_t ranks_on_host = 1;
  bool spans_hosts = false;
  double flops = 0;
  double device_memory = 0;
  double host_memory = 0;  // For all the ranks of a host together.
  double copies = 0;       // Between a device and the host.
};

}  // namespace troupe
