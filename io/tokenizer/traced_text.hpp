// Text that can remember, through every rewriting, which bytes of the given text it came from.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/partition.hpp"

namespace troupe::tokenizer {

// A text made from a traced one is traced. One that is not costs no more than its bytes.
struct TracedText {
  std::string bytes;
  std::vector<Range> sources;  // Whole characters of the given text: one range for each byte, or none at all.

  static TracedText of(std::string_view given, Range part, bool traced);

  bool is_traced() const { return !sources.empty(); }
  Range all() const { return {0, std::ssize(bytes)}; }
  std::string_view operator[](Range part) const {
    return std::string_view(bytes).substr(part.begin, part.size());
  }

  // The part must not be empty.
  Range source_of(Range part) const { return {sources[part.begin].begin, sources[part.end - 1].end}; }

  // Records that the bytes appended since the last call stand for that part of `from`.
  void attribute(const TracedText& from, Range part) {
    if (from.is_traced()) sources.resize(bytes.size(), from.source_of(part));
  }

  void append(const TracedText& from, Range part);
};

inline Range range_of(size_t begin, size_t end) {
  return {static_cast<int64_t>(begin), static_cast<int64_t>(end)};
}

// Steps that each lengthen a text would together exhaust the memory. Throws InputError past the limit.
void check_growth(size_t before, size_t now);

}  // namespace troupe::tokenizer
