// What an operator chooses for the step service's base, beside the settings that it shares with `train`.
#pragma once

#include <cstdint>
#include <optional>

namespace troupe {

struct ResidentOptions {
  std::optional<int64_t> max_lora_rank;  // By default 128, or resident_lora_ranks if that is less.
  // The device holds adapters whose ranks add up to this. By default it is 512, or less if that does not fit.
  std::optional<int64_t> resident_lora_ranks;
  // What a rank keeps of idle adapters before they go to the disk. By default, a quarter of its share of the
  // host's memory.
  std::optional<int64_t> adapter_host_bytes;
};

}  // namespace troupe
