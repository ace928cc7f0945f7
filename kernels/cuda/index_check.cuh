// The device's side of IndexCheck.
#pragma once

#include <cstdint>

#include "kernels/index_check.hpp"

namespace troupe::cuda {

__device__ inline bool is_sound(const kernel::IndexCheck& check, int32_t index) {
  return check.fault == nullptr || (index >= 0 && index < check.limit);
}

// The thread that claims the record fills it, so its fields belong together.
__device__ inline void report(const kernel::IndexCheck& check, int64_t position, int32_t index) {
  if (atomicCAS(&check.fault->found, 0, 1) != 0) return;
  check.fault->position = static_cast<int32_t>(position);
  check.fault->index = index;
  check.fault->limit = static_cast<int32_t>(check.limit);
}

}  // namespace troupe::cuda
