// The "normalizer" of tokenizer.json: rewrites text before it is split.
#pragma once

#include <functional>
#include <vector>

#include "io/tokenizer/component.hpp"
#include "io/tokenizer/traced_text.hpp"

namespace troupe::tokenizer {

class Normalizer {
 public:
  // A null component changes nothing.
  explicit Normalizer(const Component& component);

  TracedText apply(TracedText text) const;

 private:
  void add(const Component& component);
  void add_bert(const Component& component);

  std::vector<std::function<TracedText(const TracedText&)>> steps_;  // None gets an empty text.
};

}  // namespace troupe::tokenizer
