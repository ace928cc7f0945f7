#include "job/setup/memory_limit.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/byte_count.hpp"
#include "job/setup/assumed_rates.hpp"
#include "job/setup/hardware.hpp"

namespace troupe {

MemoryLimit MemoryLimit::of(const JobSetup& setup) {
  return of(setup.hardware(), setup.ranks_on_host(), setup.gpus_in_use());
}

MemoryLimit MemoryLimit::of(const machines::Hardware& hardware, int64_t ranks_on_host,
                            std::span<const Gpu> gpus) {
  MemoryLimit limit{.host = hardware.host_memory / ranks_on_host,
                    .device_is_given = !hardware.device_memory.empty(),
                    .capability = oldest_capability(gpus),
                    .ranks_on_host = ranks_on_host,
                    .seems_to_have_nvlink = seem_joined_by_nvlink(hardware.gpus, ranks_on_host)};
  if (limit.device_is_given) {
    limit.device = parse_bytes("device_memory", hardware.device_memory);
  } else if (!gpus.empty()) {
    limit.device = std::ranges::min_element(gpus, {}, &Gpu::free_memory)->free_memory /
                   ceil_div(ranks_on_host, std::ssize(gpus));
  }
  limit.reserve(hardware.reserved_memory);
  return limit;
}

std::optional<std::string> MemoryLimit::objection_to(const MemoryUse& use) const {
  if (use.on_device() > usable_on_device()) {
    return fmt::format("a rank needs {} on its device, and may use {}, which is {}% of {} {}",
                       bytes_text(use.on_device()), bytes_text(usable_on_device()), usable_percent(),
                       device_is_given ? "device_memory" : "its share of the GPU's free memory,",
                       bytes_text(device));
  }
  if (on_host(use) > host) {
    return fmt::format("a rank needs {} of host memory, and its share of the host's {} is {}",
                       bytes_text(on_host(use)), bytes_text(host * ranks_on_host), bytes_text(host));
  }
  return std::nullopt;
}

}  // namespace troupe
