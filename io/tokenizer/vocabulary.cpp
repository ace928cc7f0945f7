#include "io/tokenizer/vocabulary.hpp"

namespace troupe::tokenizer {

Vocabulary::Vocabulary(const Component& component) {
  component.for_each_member([&](const std::string& token, const Component& id) {
    const auto entry = ids_.emplace(token, id.id()).first;
    tokens_.emplace(entry->second, entry->first);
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
