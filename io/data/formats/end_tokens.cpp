#include "io/data/formats/end_tokens.hpp"

#include "core/error.hpp"
#include "io/chat/chat_template.hpp"
#include "io/data/formats/turns.hpp"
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

std::optional<int32_t> eos_id(const Tokenizer& tokenizer) {
  if (!tokenizer.eos_token()) return std::nullopt;
  const std::vector<int32_t> ids = tokenizer.encode(*tokenizer.eos_token(), false);
  return ids.size() == 1 ? std::optional(ids[0]) : std::nullopt;
}

EndTokens end_tokens_in(const std::filesystem::path& folder) {
  try {
    return end_tokens_in(folder, Tokenizer(folder));
  } catch (const InputError&) {
    return {};
  }
}

EndTokens end_tokens_in(const std::filesystem::path& folder, const Tokenizer& tokenizer) {
  try {
    return {eos_id(tokenizer), turn_end_id(ChatTemplate(folder, tokenizer.special_tokens()), tokenizer)};
  } catch (const InputError&) {
    return {eos_id(tokenizer)};
  }
}

}  // namespace troupe
