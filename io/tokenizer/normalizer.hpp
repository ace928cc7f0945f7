// The "normalizer" of tokenizer.json: rewrites text before it is split.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "io/tokenizer/component.hpp"

namespace troupe::tokenizer {

class Normalizer {
 public:
  // A null component changes nothing.
  explicit Normalizer(const Component& component);

  std::string apply(std::string_view text) const;

 private:
  void add(const Component& component);

  std::vector<std::function<std::string(std::string_view)>> steps_;
};

}  // namespace troupe::tokenizer
