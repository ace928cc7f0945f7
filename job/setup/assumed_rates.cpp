#include "job/setup/assumed_rates.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/letter_case.hpp"
#include "job/setup/memory_limit.hpp"

namespace troupe {
namespace {

constexpr AssumedRates::Link pcie_link{"pcie", "PCIe", 15e9, 20e-6};
constexpr AssumedRates::Link nvlink_link{"nvlink", "NVLink", 200e9, 10e-6};
constexpr AssumedRates::Link network_link{"network", "a network", 10e9, 50e-6};
constexpr AssumedRates::Link loopback_link{"loopback", "loopback", 2e9, 100e-6};

struct GpuGeneration {
  int capability;  // The lowest.
  double half_precision_flops;
  double memory;
};

// Newest first. What large matmuls and copies sustain, rather than the peak.
constexpr std::array<GpuGeneration, 7> gpu_generations{{{120, 200e12, 1500e9},
                                                        {100, 1200e12, 6000e9},
                                                        {90, 600e12, 2600e9},
                                                        {89, 150e12, 800e9},
                                                        {86, 70e12, 700e9},
                                                        {80, 230e12, 1600e9},
                                                        {1, 60e12, 600e9}}};

AssumedRates::Link link_within_host(const Settings& settings, const MemoryLimit& limit) {
  if (limit.capability == 0) return loopback_link;
  for (const AssumedRates::Link& link : {pcie_link, nvlink_link, network_link}) {
    if (settings.gpu_link == link.setting) return link;
  }
  const bool uses_peer_access = settings.gpu_transport != "nccl_no_p2p" && settings.gpu_transport != "host";
  return limit.seems_to_have_nvlink && uses_peer_access ? nvlink_link : pcie_link;
}

// Of the half-precision rate.
double share_of_matmul_rate(const Settings& settings, int capability) {
  if (settings.fp16) return 1;
  if (capability < 80) return 0.1;
  return settings.dtype() != DType::f32 ? 1 : settings.tf32 == true ? 0.5 : 0.1;
}

}  // namespace

bool seem_joined_by_nvlink(std::span<const Gpu> visible, int64_t ranks) {
  std::vector<int> used;
  for (int index = 0; index < std::ssize(visible) && std::ssize(used) < ranks; ++index) {
    if (!visible[index].id.empty()) used.push_back(index);
  }
  if (ranks < 2 || std::ssize(used) < ranks) return false;
  return std::ranges::all_of(used, [&](int index) {
    const Gpu& gpu = visible[index];
    const std::string name = lower_case(gpu.name);
    // An "NVL" card is a PCIe card with a bridge to its neighbours.
    const bool is_card = name.find("pcie") != std::string::npos || name.ends_with(" nvl");
    const bool has_boards =
        gpu.capability == 70 || gpu.capability == 80 || gpu.capability / 10 == 9 || gpu.capability / 10 == 10;
    return has_boards && !is_card && std::ranges::all_of(used, [&](int other) {
             return other == index || std::ranges::count(gpu.peers, other) > 0;
           });
  });
}

AssumedRates AssumedRates::of(const Settings& settings, const MemoryLimit& limit) {
  AssumedRates rates{.link = link_within_host(settings, limit),
                     .network = network_link,
                     .ranks_on_host = limit.ranks_on_host,
                     .spans_hosts = limit.ranks_on_host < settings.num_processes,
                     .host_memory = 100e9,
                     .copies = pcie_link.rate};
  if (limit.capability == 0) {
    const int64_t threads =
        settings.cpu_threads.value_or(std::max<int64_t>(1, available_cores() / limit.ranks_on_host));
    rates.flops = 60e9 * static_cast<double>(threads);
    rates.device_memory = rates.host_memory / static_cast<double>(limit.ranks_on_host);
    return rates;
  }
  const GpuGeneration generation = *std::ranges::find_if(
      gpu_generations, [&](const GpuGeneration& each) { return each.capability <= limit.capability; });
  rates.flops = generation.half_precision_flops * share_of_matmul_rate(settings, limit.capability);
  rates.device_memory = generation.memory;
  return rates;
}

AssumedRates::Link AssumedRates::link_of(GroupKind group, const Mesh& mesh) const {
  // Groups of this kind tile blocks of so many consecutive ranks.
  const int64_t block =
      group == GroupKind::expert_data
          ? mesh.ranks()
          : round_up((mesh.axis(group, 0).size - 1) * mesh.stride(group) + 1, mesh.tensor_size());
  if (!spans_hosts || ranks_on_host % block == 0) return link;
  // A ring leaves a host once, and each tensor rank has a data ring. In an all-to-all every rank sends.
  const auto rings = [&](int64_t count) { return std::min(count, ranks_on_host); };
  const int64_t senders = group == GroupKind::sequence                             ? ranks_on_host
                          : group == GroupKind::data || group == GroupKind::expert ? rings(mesh.tensor_size())
                          : group == GroupKind::expert_data ? rings(mesh.tensor_size() * mesh.expert_size())
                                                            : 1;
  Link shared = network;
  shared.rate /= static_cast<double>(senders);
  return shared;
}

std::string AssumedRates::text() const {
  const auto describe = [](const Link& each) {
    return fmt::format("{} at {:g} GB/s", each.name, each.rate / 1e9);
  };
  return fmt::format(
      "Times are modelled, not measured. The model assumes {}{}{},\n"
      "{:g} TFLOP/s and {:.0f} GB/s on a device, {:g} GB/s in a host's memory, and {:g} GB/s between the "
      "two.",
      describe(link),
      spans_hosts ? fmt::format(" within a host and {} between hosts", describe(network)) : "",
      link.setting == loopback_link.setting ? "" : " (see gpu_link)", flops / 1e12, device_memory / 1e9,
      host_memory / 1e9, copies / 1e9);
}

}  // namespace troupe
