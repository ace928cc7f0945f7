// The "pre_tokenizer" of tokenizer.json: cuts text into the words that the model tokenises one by one.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/partition.hpp"
#include "io/tokenizer/component.hpp"

namespace troupe::tokenizer {

struct Words {
  std::string text;
  std::vector<Range> ranges;  // Bytes of `text`, in order. None is empty.

  std::string_view operator[](Range range) const {
    return std::string_view(text).substr(range.begin, range.size());
  }
};

class PreTokenizer {
 public:
  // A null component leaves the text as one word.
  explicit PreTokenizer(const Component& component);

  // Whether words come out spelled in the byte alphabet.
  bool is_byte_level() const { return is_byte_level_; }

  Words split(std::string_view text) const;

 private:
  void add(const Component& component);
  void add_byte_level(const Component& component);

  std::vector<std::function<void(Words&)>> steps_;
  bool is_byte_level_ = false;
};

}  // namespace troupe::tokenizer
