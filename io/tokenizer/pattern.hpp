// A regular expression in the dialect of tokenizer.json, which is Oniguruma's, run by PCRE2.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/partition.hpp"
#include "io/tokenizer/component.hpp"

struct pcre2_real_code_8;

namespace troupe::tokenizer {

class Pattern {
 public:
  // Throws InputError for syntax that is invalid, or that the two engines read differently.
  static Pattern expression(std::string_view source);
  static Pattern literal(std::string_view text);

  // From {"String": ...} or {"Regex": ...}.
  static Pattern read(const Component& component);

  // Appends the matches from left to right. One may be empty, but not where the one before it ends. Throws
  // InputError if one search backtracks past the limits.
  void find_all(std::string_view text, std::vector<Range>& matches) const;

 private:
  Pattern(std::string_view source, bool is_literal);

  std::shared_ptr<const pcre2_real_code_8> code_;
  bool is_literal_;
  std::string place_ = "the tokenizer's pattern";  // For messages.
};

}  // namespace troupe::tokenizer
