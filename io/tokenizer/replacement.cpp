#include "io/tokenizer/replacement.hpp"

namespace troupe::tokenizer {

Replacement::Replacement(const Component& component)
    : pattern_(Pattern::read(component["pattern"])), content_(component["content"].short_text()) {
  component.allow_only({"pattern", "content"});
}

TracedText Replacement::operator()(const TracedText& text) const {
  std::vector<Range> matches;
  if (!text.bytes.empty()) pattern_.find_all(text.bytes, matches);
  TracedText result;
  int64_t done = 0;
  for (const Range match : matches) {
    result.append(text, {done, match.begin});
    result.bytes += content_;
    // `tokenizers` traces the content to the match's last character, and Metaspace's "first" depends on it.
    const int64_t last = std::max<int64_t>(match.end - 1, 0);
    result.attribute(text, {last, last + 1});
    done = match.end;
  }
  result.append(text, {done, text.all().end});
  return result;
}

}  // namespace troupe::tokenizer
