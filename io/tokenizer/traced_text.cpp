#include "io/tokenizer/traced_text.hpp"

#include "core/error.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe::tokenizer {

TracedText TracedText::of(std::string_view given, Range part, bool traced) {
  TracedText text{.bytes = std::string(given.substr(part.begin, part.size()))};
  if (!traced) return text;
  text.sources.reserve(text.bytes.size());
  for (size_t offset = 0; offset < text.bytes.size();) {
    const size_t start = offset;
    next_character(text.bytes, offset);
    text.sources.resize(offset, range_of(start, offset).shifted(part.begin));
  }
  return text;
}

void TracedText::append(const TracedText& from, Range part) {
  bytes += from[part];
  if (from.is_traced())
    sources.insert(sources.end(), from.sources.begin() + part.begin, from.sources.begin() + part.end);
}

void check_growth(size_t before, size_t now) {
  const size_t limit = 64 * before + 4096;
  if (now <= limit) return;
  throw InputError(
      "the tokenizer turns {} bytes into {}, and the limit is {}; check the steps in tokenizer.json", before,
      now, limit);
}

}  // namespace troupe::tokenizer
