#include "io/data/turn_end.hpp"

#include "core/error.hpp"
#include "io/chat/chat_template.hpp"
#include "io/data/turns.hpp"
#include "io/tokenizer/tokenizer.hpp"

namespace troupe {

std::optional<int32_t> turn_end_id(const ChatTemplate& chat, const Tokenizer& tokenizer) {
  constexpr std::string_view answer = "0a1n2s3w4e5r6";
  const Json messages = Json::array({make_turn("user", "Hello"), make_turn("assistant", answer)});
  std::string text;
  try {
    text = chat.render({messages});
  } catch (const InputError&) {
    return std::nullopt;  // It wants more than this conversation has.
  }
  const size_t start = text.rfind(answer);
  if (start == std::string::npos) return std::nullopt;
  const std::string_view rest = without_spaces_around(std::string_view(text).substr(start + answer.size()));
  // Control tokens are spelled <...> or [...].
  if (!rest.starts_with('<') && !rest.starts_with('[')) return std::nullopt;
  const size_t last = rest.find(rest.front() == '<' ? '>' : ']');
  if (last == std::string_view::npos) return std::nullopt;
  return tokenizer.id_of(rest.substr(0, last + 1));
}

}  // namespace troupe
