// The "Replace" component, which serves as a normalizer and as a decoder.
#pragma once

#include <string>

#include "io/tokenizer/component.hpp"
#include "io/tokenizer/pattern.hpp"
#include "io/tokenizer/traced_text.hpp"

namespace troupe::tokenizer {

class Replacement {
 public:
  explicit Replacement(const Component& component);

  // The text must be valid UTF-8. An empty one stays empty.
  TracedText operator()(const TracedText& text) const;

 private:
  Pattern pattern_;
  std::string content_;
};

}  // namespace troupe::tokenizer
