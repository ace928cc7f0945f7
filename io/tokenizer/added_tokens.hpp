// The "added_tokens" of tokenizer.json: strings that are cut out of the text whole, before the model sees it.
#pragma once

#include <bitset>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/tokenizer/component.hpp"
#include "io/tokenizer/normalizer.hpp"
#include "io/tokenizer/vocabulary.hpp"

namespace troupe::tokenizer {

// An added token if it has an id, and otherwise the text between two of them.
struct Segment {
  Range place;
  std::optional<int32_t> id;
};

struct AddedToken {
  int32_t id = 0;
  bool single_word = false;   // Matches only where no word character touches it.
  bool strips_left = false;   // Swallows the white space before it.
  bool strips_right = false;  // Swallows the white space after it.
};

// Finds tokens in text: the leftmost, and the longest of those that start there.
class TokenMatcher {
 public:
  void add(std::string_view content, AddedToken token);
  std::vector<Segment> split(std::string_view text) const;

 private:
  // Of a trie over bytes.
  struct Node {
    std::map<char, size_t> children;
    std::optional<AddedToken> token;
  };

  // Sets `end` if there is a match.
  const AddedToken* longest_match(std::string_view text, size_t begin, size_t& end) const;

  std::vector<Node> nodes_{1};
  std::bitset<256> first_bytes_;
};

class AddedTokens {
 public:
  AddedTokens(const Component& component, const Vocabulary& vocabulary, const Normalizer& normalizer);

  // Some tokens are sought in the text as given, and the others in what is left, once that is normalised.
  std::vector<Segment> split_raw(std::string_view text) const { return raw_.split(text); }
  std::vector<Segment> split_normalized(std::string_view text) const { return normalized_.split(text); }

  std::optional<int32_t> id_of(std::string_view content) const;
  std::optional<std::string_view> content_of(int32_t id) const;
  bool is_special(int32_t id) const { return entries_.at(id).special; }

  // The text that the token matches, which is its content or that normalised.
  std::optional<std::string_view> spelling_of(int32_t id) const;

  // The largest id, plus one.
  int32_t id_limit() const { return entries_.empty() ? 0 : entries_.rbegin()->first + 1; }

 private:
  struct Entry {
    std::string content;
    std::string spelling;
    bool normalized = false;
    AddedToken token;
    bool special = false;
  };

  TokenMatcher raw_;
  TokenMatcher normalized_;
  std::map<int32_t, Entry> entries_;
  std::map<std::string, int32_t, std::less<>> ids_;
};

}  // namespace troupe::tokenizer
