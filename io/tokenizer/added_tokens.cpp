#include "io/tokenizer/added_tokens.hpp"

#include <algorithm>

#include "io/tokenizer/unicode.hpp"

namespace troupe::tokenizer {
namespace {

// In bytes. A search may follow one token from every byte of a text, and each byte of all takes a node.
constexpr size_t longest_added_token = 4096;
constexpr size_t most_added_bytes = 8 << 20;

bool touches_word(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && is_word_character(previous_character(text, begin))) ||
         (end < text.size() && is_word_character(next_character(text, end)));
}

}  // namespace

void TokenMatcher::add(std::string_view content, AddedToken token) {
  first_bytes_.set(static_cast<unsigned char>(content.front()));
  size_t node = 0;
  for (const char byte : content) {
    node = nodes_[node].children.try_emplace(byte, nodes_.size()).first->second;
    if (node == nodes_.size()) nodes_.emplace_back();
  }
  nodes_[node].token = token;
}

const AddedToken* TokenMatcher::longest_match(std::string_view text, size_t begin, size_t& end) const {
  if (!first_bytes_[static_cast<unsigned char>(text[begin])]) return nullptr;
  const AddedToken* longest = nullptr;
  const Node* node = nodes_.data();
  for (size_t offset = begin; offset < text.size(); ++offset) {
    const auto child = node->children.find(text[offset]);
    if (child == node->children.end()) break;
    node = &nodes_[child->second];
    if (node->token) {
      longest = &*node->token;
      end = offset + 1;
    }
  }
  return longest;
}

std::vector<Segment> TokenMatcher::split(std::string_view text) const {
  std::vector<Segment> segments;
  size_t done = 0;
  // As in `tokenizers`, the search resumes where a match ends, even if that match was rejected or went on to
  // swallow white space.
  for (size_t next = 0; next < text.size();) {
    size_t begin = next++;
    const AddedToken* token = longest_match(text, begin, next);
    if (token == nullptr || (token->single_word && touches_word(text, begin, next))) continue;
    if (token->strips_left) begin = start_of_spaces(text, begin, done);
    const size_t end = token->strips_right ? end_of_spaces(text, std::max(next, done)) : next;
    if (done < begin) segments.push_back({range_of(done, begin)});
    if (begin < end) segments.push_back({range_of(begin, end), token->id});
    done = end;
  }
  if (done < text.size()) segments.push_back({range_of(done, text.size())});
  return segments;
}

AddedTokens::AddedTokens(const Component& component, const Vocabulary& vocabulary,
                         const Normalizer& normalizer) {
  if (component.is_null()) return;
  int32_t next_id = vocabulary.size();
  size_t bytes = 0;
  for (const Component& entry : component.items()) {
    entry.allow_only({"id", "content", "single_word", "lstrip", "rstrip", "normalized", "special"});
    const std::string content = entry["content"].short_text(longest_added_token);
    if (content.empty()) continue;
    // `tokenizers` disregards the id in the file: a token keeps the model's id, or takes the next one.
    const int32_t id = ids_.try_emplace(content, vocabulary.id_of(content).value_or(next_id)).first->second;
    next_id = std::max(next_id, id + 1);
    const AddedToken token{id, entry["single_word"].flag(false), entry["lstrip"].flag(false),
                           entry["rstrip"].flag(false)};
    const bool normalized = entry["normalized"].flag(!entry["special"].flag(false));
    entries_[id] = {content, normalized ? normalizer.apply({.bytes = content}).bytes : content, normalized,
                    token, entry["special"].flag(false)};
    bytes += entries_[id].spelling.size();
    if (bytes > most_added_bytes) component.refuse_size("take at least", bytes, most_added_bytes);
  }
  for (const auto& [id, entry] : entries_) {
    if (!entry.spelling.empty()) (entry.normalized ? normalized_ : raw_).add(entry.spelling, entry.token);
  }
}

std::optional<int32_t> AddedTokens::id_of(std::string_view content) const {
  const auto entry = ids_.find(content);
  if (entry == ids_.end()) return std::nullopt;
  return entry->second;
}

std::optional<std::string_view> AddedTokens::content_of(int32_t id) const {
  const auto entry = entries_.find(id);
  if (entry == entries_.end()) return std::nullopt;
  return entry->second.content;
}

std::optional<std::string_view> AddedTokens::spelling_of(int32_t id) const {
  const auto entry = entries_.find(id);
  if (entry == entries_.end()) return std::nullopt;
  return entry->second.spelling;
}

}  // namespace troupe::tokenizer
