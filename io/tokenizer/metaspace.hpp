// The options of a "Metaspace" component, which writes spaces as a visible marker, as SentencePiece does.
#pragma once

#include <string>

#include "io/tokenizer/component.hpp"

namespace troupe::tokenizer {

struct Metaspace {
  // Which words get a marker in front, if they have none. `first` is the word that opens the given text.
  enum class Prepend { always, first, never };

  explicit Metaspace(const Component& component);

  std::string marker;
  Prepend prepend;
  bool split;  // Each marker starts a word.
};

}  // namespace troupe::tokenizer
