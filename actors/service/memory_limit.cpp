#include "actors/service/memory_limit.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/byte_count.hpp"

namespace troupe {

MemoryLimit MemoryLimit::of(const JobSetup& setup) {
  MemoryLimit limit{.host = host_memory() / setup.ranks_on_host(), .device_is_host = setup.gpus.empty()};
  if (!setup.settings.device_memory.empty()) {
    limit.device = parse_bytes("device_memory", setup.settings.device_memory);
  } else if (!setup.gpus.empty()) {
    const int64_t used = std::min(std::ssize(setup.gpus), setup.ranks_per_machine());
    const Gpu& smallest =
        *std::ranges::min_element(setup.gpus.begin(), setup.gpus.begin() + used, {}, &Gpu::memory);
    limit.device = smallest.memory / ceil_div(setup.ranks_per_machine(), used);
  }
  return limit;
}

std::optional<std::string> MemoryLimit::objection_to(const MemoryUse& use) const {
  if (const int64_t usable = device / 100 * usable_percent; use.on_device() > usable) {
    return fmt::format("a rank needs {} on its device, and may use {}, which is {}% of device_memory {}",
                       bytes_text(use.on_device()), bytes_text(usable), usable_percent, bytes_text(device));
  }
  if (const int64_t needed = use.offloaded + (device_is_host ? use.on_device() : 0); needed > host)
    return fmt::format("a rank needs {} of host memory, and its share is {}", bytes_text(needed),
                       bytes_text(host));
  return std::nullopt;
}

}  // namespace troupe
