// The "decoder" of tokenizer.json: joins tokens into text.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "io/tokenizer/component.hpp"

namespace troupe::tokenizer {

// Decoders drop the space that tokenising put before a text. A continuation has no such space.
enum class Stretch { whole_text, continuation };

class Decoder {
 public:
  using Tokens = std::vector<std::string>;

  // A null component puts spaces between the tokens, unless they spell bytes.
  Decoder(const Component& component, bool tokens_spell_bytes);

  bool is_byte_level() const { return is_byte_level_; }

  // Returns bytes, which need not be UTF-8.
  std::string apply(Tokens tokens, Stretch stretch) const;

 private:
  void add(const Component& component);
  void add_byte_level();
  void add_fuse();

  std::vector<std::function<void(Tokens&, Stretch)>> steps_;
  bool is_byte_level_ = false;
  bool is_fused_ = false;  // Whether the steps so far leave a single token.
};

}  // namespace troupe::tokenizer
