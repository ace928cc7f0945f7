// Unicode's four normal forms, as the `tokenizers` library computes them.
#pragma once

#include "io/tokenizer/traced_text.hpp"

namespace troupe::tokenizer {

// One of NFC, NFD, NFKC and NFKD. A letter and its marks are traced as one.
struct NormalForm {
  bool compatibility;
  bool composed;

  TracedText operator()(const TracedText& text) const;
};

}  // namespace troupe::tokenizer
