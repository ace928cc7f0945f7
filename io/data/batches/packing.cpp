#include "io/data/batches/packing.hpp"

#include <algorithm>
#include <map>

#include "core/partition.hpp"

namespace troupe {

Packs::Packs(const TokenStore& store, std::span<const int64_t> rows, int64_t pack_tokens) {
  // TRL packs this many consecutive rows at a time, so a pack never mixes distant parts of a dataset.
  constexpr int64_t rows_at_once = 1000;
  for (Range next{0, rows_at_once}; next.begin < std::ssize(rows); next = next.shifted(rows_at_once)) {
    const Range some = next.within({0, std::ssize(rows)});
    add_packs(store, {rows.begin() + some.begin, rows.begin() + some.end}, pack_tokens);
  }
}

// Longest first, each row goes into the pack with the least room that takes it.
void Packs::add_packs(const TokenStore& store, std::vector<int64_t> rows, int64_t pack_tokens) {
  std::stable_sort(rows.begin(), rows.end(),
                   [&](int64_t a, int64_t b) { return store.size(a).tokens > store.size(b).tokens; });
  std::vector<std::vector<int64_t>> packs;
  std::multimap<int64_t, size_t> by_room;
  for (const int64_t row : rows) {
    const int64_t tokens = store.size(row).tokens;
    auto fit = by_room.lower_bound(tokens);
    if (fit == by_room.end()) {
      fit = by_room.emplace(pack_tokens, packs.size());
      packs.emplace_back();
    }
    const auto [room, pack] = *fit;
    by_room.erase(fit);
    by_room.emplace(room - tokens, pack);
    packs[pack].push_back(row);
  }
  for (const std::vector<int64_t>& pack : packs) {
    rows_.insert(rows_.end(), pack.begin(), pack.end());
    starts_.push_back(std::ssize(rows_));
  }
}

}  // namespace troupe
