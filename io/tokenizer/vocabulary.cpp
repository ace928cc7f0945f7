#include "io/tokenizer/vocabulary.hpp"

#include <algorithm>

namespace troupe::tokenizer {

Vocabulary::Vocabulary(const Component& component) {
  component.for_each_member([&](const std::string& token, const Component& id) {
    const auto entry = ids_.emplace(token, id.id()).first;
    tokens_.emplace(entry->second, entry->first);
    id_limit_ = std::max(id_limit_, entry->second + 1);
    longest_token_ = std::max(longest_token_, std::ssize(token));
  });
}

std::optional<int32_t> Vocabulary::id_of(std::string_view token) const {
  const auto entry = ids_.find(token);
  if (entry == ids_.end()) return std::nullopt;
  return entry->second;
}

std::optional<std::string_view> Vocabulary::token_of(int32_t id) const {
  const auto entry = tokens_.find(id);
  if (entry == tokens_.end()) return std::nullopt;
  return entry->second;
}

}  // namespace troupe::tokenizer
