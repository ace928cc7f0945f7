// What the convolution and the delta rule share: each task walks down a few columns of a document.
#pragma once

#include <vector>

#include "core/error.hpp"
#include "kernels/sampling.hpp"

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

struct SlottedDocument {
  Range tokens;
  int64_t from = 0;  // Negative for a state of zeros.
  int64_t to = 0;
};

// Keeps the empty ones, whose states move all the same. It too checks the values.
inline std::vector<SlottedDocument> documents_of(const kernel::StateSlots& table, int64_t tokens,
                                                 int64_t slots) {
  std::vector<SlottedDocument> documents;
  for (int64_t index = 0; index < table.slots.rows; ++index) {
    const Range own{*table.offsets.row<int32_t>(index), *table.offsets.row<int32_t>(index + 1)};
    const int32_t from = table.slots.row<int32_t>(index)[0];
    const int32_t to = table.slots.row<int32_t>(index)[1];
    TROUPE_ASSERT(own.begin >= 0 && own.begin <= own.end && own.end <= tokens);
    TROUPE_ASSERT(from >= -1 && from < slots && to >= 0 && to < slots);
    documents.push_back({own, from, to});
  }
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
