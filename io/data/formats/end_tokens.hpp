// Finds the tokens with which a model's texts and turns end.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace troupe {

class ChatTemplate;
class Tokenizer;

// The token with which the template ends the assistant's turn. Nothing if it ends it with ordinary text.
std::optional<int32_t> turn_end_id(const ChatTemplate& chat, const Tokenizer& tokenizer);

std::optional<int32_t> eos_id(const Tokenizer& tokenizer);

struct EndTokens {
  std::optional<int32_t> eos;
  std::optional<int32_t> turn_end;
};

// Finds each token only if the folder has a readable tokenizer or template for it: rows of ids need neither.
EndTokens end_tokens_in(const std::filesystem::path& folder);
EndTokens end_tokens_in(const std::filesystem::path& folder, const Tokenizer& tokenizer);

}  // namespace troupe
