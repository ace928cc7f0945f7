#include "io/data/batches/packing.hpp"

#include <algorithm>
#include <map>

#include "core/partition.hpp"

namespace troupe {
namespace {

std::vector<int64_t> split_to_fit(TokenStore& store, std::span<const int64_t> rows, int64_t pack_tokens) {
  std::vector<int64_t> pieces;
  for (const int64_t row : rows) {
    const Range whole{0, store.size(row).tokens};
    for (Range next{0, pack_tokens}; next.begin < whole.end; next = next.shifted(pack_tokens))
      pieces.push_back(store.add_piece(row, next.within(whole)));
  }
  return pieces;
}

}  // namespace

Packs::Packs(TokenStore& store, std::span<const int64_t> rows, int64_t pack_tokens,
             std::string_view strategy) {
  // TRL packs this many consecutive rows at a time, so a pack never mixes distant parts of a dataset.
  constexpr int64_t rows_at_once = 1000;
  for (Range next{0, rows_at_once}; next.begin < std::ssize(rows); next = next.shifted(rows_at_once)) {
    const std::span<const int64_t> some = rows.subspan(next.begin, next.within({0, std::ssize(rows)}).size());
    if (strategy == "wrapped") {
      add_full_packs(store, some, pack_tokens);
    } else if (strategy == "bfd_split") {
      add_packs(store, split_to_fit(store, some, pack_tokens), pack_tokens);
    } else {
      add_packs(store, {some.begin(), some.end()}, pack_tokens);
    }
  }
}

// Rows keep their order, and each is cut where a pack is full.
void Packs::add_full_packs(TokenStore& store, std::span<const int64_t> rows, int64_t pack_tokens) {
  int64_t room = pack_tokens;
  for (const int64_t row : rows) {
    for (Range rest{0, store.size(row).tokens}; !rest.empty();) {
      const int64_t taken = std::min(room, rest.size());
      rows_.push_back(store.add_piece(row, {rest.begin, rest.begin + taken}));
      rest.begin += taken;
      room -= taken;
      if (room > 0) continue;
      starts_.push_back(std::ssize(rows_));
      room = pack_tokens;
    }
  }
  if (room < pack_tokens) starts_.push_back(std::ssize(rows_));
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
