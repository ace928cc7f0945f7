// The "Precompiled" normalizer: SentencePiece's table of replacements, as `tokenizers` applies it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/tokenizer/component.hpp"
#include "io/tokenizer/traced_text.hpp"

namespace troupe::tokenizer {

class CharacterMap {
 public:
  explicit CharacterMap(const Component& component);

  // Throws InputError if the table leads outside itself.
  TracedText operator()(const TracedText& text) const;

 private:
  // That of the shortest key with which the bytes start.
  std::optional<std::string_view> replacement_of(std::string_view bytes) const;

  std::vector<uint32_t> units_;  // A double-array trie over the keys' bytes, in the layout of darts-clone.
  std::string replacements_;     // Each ends with a zero byte.
  std::string place_;            // For messages.
};

}  // namespace troupe::tokenizer
