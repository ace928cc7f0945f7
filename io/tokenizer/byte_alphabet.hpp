// The 256 printable characters with which a byte-level vocabulary spells bytes.
#pragma once

#include <string>
#include <string_view>

namespace troupe::tokenizer {

// Appends one character for each byte.
void spell_bytes(std::string_view bytes, std::string& spelling);

// The bytes that a token spells. A token with a character outside the alphabet stands for itself.
std::string bytes_of(std::string_view token);

}  // namespace troupe::tokenizer
