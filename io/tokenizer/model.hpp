// The "model" of tokenizer.json: turns each word into tokens of its vocabulary.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>

#include "io/tokenizer/component.hpp"
#include "io/tokenizer/encoding.hpp"
#include "io/tokenizer/pre_tokenizer.hpp"
#include "io/tokenizer/vocabulary.hpp"

namespace troupe::tokenizer {

// Adds a span as well if the text is traced.
inline void append_token(int32_t id, const TracedText& text, Range part, Encoding& encoding) {
  encoding.ids.push_back(id);
  if (text.is_traced()) encoding.spans.push_back(text.source_of(part));
}

class Model {
 public:
  static std::unique_ptr<Model> read(const Component& component);
  virtual ~Model() = default;

  const Vocabulary& vocabulary() const { return vocabulary_; }

  virtual void encode(const Words& words, Encoding& encoding) const = 0;

 protected:
  explicit Model(const Component& component) : vocabulary_(component["vocab"]) {}

  // Refuses a token that the vocabulary lacks.
  int32_t id_named_by(const Component& token) const;

  // Of the tokens "<0x00>" to "<0xFF>".
  std::array<std::optional<int32_t>, 256> ids_of_bytes() const;

 private:
  Vocabulary vocabulary_;
};

}  // namespace troupe::tokenizer
