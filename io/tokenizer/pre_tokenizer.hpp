// The "pre_tokenizer" of tokenizer.json: cuts text into the words that the model tokenises one by one.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/partition.hpp"
#include "io/tokenizer/component.hpp"
#include "io/tokenizer/traced_text.hpp"

namespace troupe::tokenizer {

struct Words {
  TracedText text;
  std::vector<Range> ranges;  // Bytes of `text`, in order. None is empty.

  std::string_view operator[](Range range) const { return text[range]; }
};

class PreTokenizer {
 public:
  // A null component leaves the text as one word.
  explicit PreTokenizer(const Component& component);

  // Whether words come out spelled in the byte alphabet.
  bool is_byte_level() const { return is_byte_level_; }

  // Whether the words depend on where the text came from, so that it must be traced.
  bool needs_sources() const { return needs_sources_; }

  Words split(const TracedText& text, Range part) const;

 private:
  void add(const Component& component);
  void add_byte_level(const Component& component);
  void add_metaspace(const Component& component);

  std::vector<std::function<void(Words&)>> steps_;
  bool is_byte_level_ = false;
  bool needs_sources_ = false;
};

}  // namespace troupe::tokenizer
