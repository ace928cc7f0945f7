// A model's tokens and their ids, in both directions.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "io/tokenizer/component.hpp"

namespace troupe::tokenizer {

class Vocabulary {
 public:
  // From an object that maps tokens to ids.
  explicit Vocabulary(const Component& component);
  Vocabulary(const Vocabulary&) = delete;
  Vocabulary& operator=(const Vocabulary&) = delete;

  int32_t size() const { return static_cast<int32_t>(ids_.size()); }
  int32_t id_limit() const { return id_limit_; }            // The largest id, plus one.
  int64_t longest_token() const { return longest_token_; }  // In bytes.
  std::optional<int32_t> id_of(std::string_view token) const;
  std::optional<std::string_view> token_of(int32_t id) const;

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::unordered_map<std::string, int32_t, Hash, std::equal_to<>> ids_;
  std::unordered_map<int32_t, std::string_view> tokens_;  // Views of the keys of ids_.
  int32_t id_limit_ = 0;
  int64_t longest_token_ = 0;
};

}  // namespace troupe::tokenizer
