// BERT's model: cuts a word into the longest tokens that fit, from the left.
#pragma once

#include <cstdint>
#include <string>

#include "io/tokenizer/model.hpp"

namespace troupe::tokenizer {

class WordPieceModel : public Model {
 public:
  explicit WordPieceModel(const Component& component);

  // A word that is too long, or that the tokens do not cover, becomes one unknown token.
  void encode(const Words& words, Encoding& encoding) const override;

 private:
  bool append_pieces(const TracedText& text, Range word, Encoding& encoding) const;

  int32_t unknown_id_;
  std::string prefix_;  // Opens every token but a word's first.
  int64_t most_characters_;
};

}  // namespace troupe::tokenizer
