// The "post_processor" of tokenizer.json: the special tokens that go around a single sequence.
#pragma once

#include <cstdint>
#include <vector>

#include "io/tokenizer/component.hpp"

namespace troupe::tokenizer {

class PostProcessor {
 public:
  // A null component adds nothing.
  explicit PostProcessor(const Component& component);

  void apply(std::vector<int32_t>& ids) const;

 private:
  void add(const Component& component);
  void add_template(const Component& component);

  std::vector<int32_t> before_;
  std::vector<int32_t> after_;
  bool has_text_ = false;  // Whether a template has placed the sequence itself.
};

}  // namespace troupe::tokenizer
