// A model's tokens and their ids, in both directions.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/tokenizer/component.hpp"

namespace troupe::tokenizer {

class Vocabulary {
 public:
  // From an object that maps tokens to ids, or from a unigram model's list of tokens with their scores. A
  // token that is listed twice is found under its later id.
  explicit Vocabulary(const Component& component);

  int32_t size() const { return static_cast<int32_t>(entries_.size()); }
  int32_t id_limit() const { return id_limit_; }            // The largest id, plus one.
  int64_t longest_token() const { return longest_token_; }  // In bytes.
  std::optional<int32_t> id_of(std::string_view token) const;
  std::optional<std::string_view> token_of(int32_t id) const;

 private:
  // The limit on a file's size keeps offsets within 32 bits.
  struct Entry {
    int32_t id = -1;  // Negative in an empty slot.
    uint32_t offset = 0;
    uint32_t size = 0;
    uint32_t hash = 0;
  };

  void add(std::string_view token, int32_t id);
  std::string_view text_of(const Entry& entry) const { return {bytes_.data() + entry.offset, entry.size}; }
  size_t slot_of(std::string_view token, uint32_t hash) const;

  std::string bytes_;           // Of all tokens.
  std::vector<Entry> entries_;  // In the order of their ids.
  std::vector<Entry> slots_;  // A hash table with linear probing, at most half full, a power of two in size.
  int32_t id_limit_ = 0;
  int64_t longest_token_ = 0;
};

}  // namespace troupe::tokenizer
