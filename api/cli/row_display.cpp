#include "api/cli/row_display.hpp"

#include <fmt/format.h>

#include "api/cli/printable.hpp"
#include "io/tokenizer/tokenizer.hpp"

namespace troupe {

std::string marked_text(const EncodedRow& row, const Tokenizer* tokenizer, Marks marks) {
  // Nothing predicts the first token.
  const auto is_trained = [&](size_t i) { return i > 0 && !row.class_id && row.labels[i] != ignored_label; };
  const std::span<const int32_t> ids(row.ids);
  std::string text;
  for (size_t first = 0, last = 0; first < ids.size(); first = last) {
    while (last < ids.size() && is_trained(last) == is_trained(first)) ++last;
    const std::span<const int32_t> part = ids.subspan(first, last - first);
    const std::string run = tokenizer != nullptr ? printable(tokenizer->decode_continuation(part))
                                                 : fmt::format("{}", fmt::join(part, " "));
    if (tokenizer == nullptr && first > 0) text += ' ';
    text += is_trained(first) ? fmt::format("{}{}{}", marks.open, run, marks.close) : run;
  }
  return text;
}

}  // namespace troupe
