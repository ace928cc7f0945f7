#include "io/tokenizer/vocabulary.hpp"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

namespace troupe::tokenizer {
namespace {

uint32_t hash_of_token(std::string_view token) {
  return static_cast<uint32_t>(std::hash<std::string_view>()(token));
}

}  // namespace

Vocabulary::Vocabulary(const Component& component) {
  const size_t count = component.is_null() ? 0 : component.json().size();
  entries_.reserve(count);
  if (component.is_list()) {
    for (const Component& piece : component.items()) {
      const std::vector<Component> parts = piece.items();
      if (parts.size() != 2) piece.refuse("must hold a token and its score");
      add(parts[0].text(), size());
    }
  } else {
    component.for_each_member([&](const std::string& token, const Component& id) { add(token, id.id()); });
    std::ranges::stable_sort(entries_, {}, &Entry::id);
  }
  slots_.resize(std::bit_ceil(2 * count + 1));
  for (const Entry& entry : entries_) slots_[slot_of(text_of(entry), entry.hash)] = entry;
}

void Vocabulary::add(std::string_view token, int32_t id) {
  entries_.push_back(
      {id, static_cast<uint32_t>(bytes_.size()), static_cast<uint32_t>(token.size()), hash_of_token(token)});
  bytes_ += token;
  id_limit_ = std::max(id_limit_, id + 1);
  longest_token_ = std::max(longest_token_, std::ssize(token));
}

// The token's slot, or the empty slot that it would take.
size_t Vocabulary::slot_of(std::string_view token, uint32_t hash) const {
  for (size_t probe = hash;; ++probe) {
    const size_t slot = probe & (slots_.size() - 1);
    const Entry& entry = slots_[slot];
    if (entry.id < 0 || (entry.hash == hash && text_of(entry) == token)) return slot;
  }
}

std::optional<int32_t> Vocabulary::id_of(std::string_view token) const {
  const int32_t id = slots_[slot_of(token, hash_of_token(token))].id;
  if (id < 0) return std::nullopt;
  return id;
}

std::optional<std::string_view> Vocabulary::token_of(int32_t id) const {
  const auto entry = std::ranges::lower_bound(entries_, id, {}, &Entry::id);
  if (entry == entries_.end() || entry->id != id) return std::nullopt;
  return text_of(*entry);
}

}  // namespace troupe::tokenizer
