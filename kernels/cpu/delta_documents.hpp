// What the convolution and the delta rule share: each task walks down a few columns of a document.
#pragma once

#include <vector>

#include "core/error.hpp"
#include "core/view.hpp"

namespace troupe::cpu {

// Leaves out the empty ones. It checks the offsets' values, which only a back end that can read them can do.
inline std::vector<Range> documents_of(const View& offsets, int64_t tokens) {
  std::vector<Range> documents;
  int64_t end = 0;
  for (int64_t index = 1; index < offsets.rows; ++index) {
    const Range document{*offsets.row<int32_t>(index - 1), *offsets.row<int32_t>(index)};
    TROUPE_ASSERT(document.begin == end && document.end >= end);
    if (!document.empty()) documents.push_back(document);
    end = document.end;
  }
  TROUPE_ASSERT(end == tokens);
  return documents;
}

// The processor does not foresee rows this far apart. Asking for many at once overlaps their delays.
inline void prefetch_rows(const View& part) {
  constexpr int64_t cache_line = 64;
  const int64_t bytes = part.cols * size_of(part.dtype);
  for (int64_t row = 0; row < part.rows; ++row) {
    const auto* start = static_cast<const std::byte*>(part.at(row * part.stride));
    for (int64_t i = 0; i < bytes; i += cache_line) __builtin_prefetch(start + i, 0, 2);
  }
}

}  // namespace troupe::cpu
