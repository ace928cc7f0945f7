// Checks a kernel's indices, and finds them in one part of a table or a vocabulary.
#pragma once

#include <optional>

#include "core/view.hpp"
#include "kernels/index_check.hpp"

namespace troupe::cpu {

inline bool is_sound(const kernel::IndexCheck& check, int64_t index) {
  return check.fault == nullptr || Range{0, check.limit}.contains(index);
}

// Runs before a body's tasks, so the fault is the first in the list on any number of threads.
inline void note_first_fault(const kernel::IndexCheck& check, const View& indices) {
  if (check.fault == nullptr) return;
  for (int32_t position = 0; position < indices.rows && check.fault->found == 0; ++position) {
    const int32_t index = *indices.row<int32_t>(position);
    if (!is_sound(check, index)) *check.fault = {1, position, index, static_cast<int32_t>(check.limit)};
  }
}

// Where the index lies in the part that has `size` entries from `first` on, if it does.
inline std::optional<int64_t> place_in_part(int64_t index, int64_t first, int64_t size,
                                            const kernel::IndexCheck& check = {}) {
  if (!is_sound(check, index) || !Range{0, size}.contains(index - first)) return std::nullopt;
  return index - first;
}

}  // namespace troupe::cpu
