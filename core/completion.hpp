// What the sampler writes after a prompt.
#pragma once

#include <cstdint>
#include <vector>

namespace troupe {

struct Completion {
  std::vector<int32_t> ids;  // With the stop token, unless it is cut.
  std::vector<float> log_probabilities;
  bool is_cut = false;  // It reached its greatest length without a stop token.

  bool operator==(const Completion&) const = default;
};

}  // namespace troupe
