// Finds the token with which a chat template ends the assistant's turn.
#pragma once

#include <cstdint>
#include <optional>

namespace troupe {

class ChatTemplate;
class Tokenizer;

// Nothing if the template ends it with ordinary text.
std::optional<int32_t> turn_end_id(const ChatTemplate& chat, const Tokenizer& tokenizer);

}  // namespace troupe
