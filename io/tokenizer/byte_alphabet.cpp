#include "io/tokenizer/byte_alphabet.hpp"

#include <array>
#include <cstdint>

#include "io/tokenizer/unicode.hpp"

namespace troupe::tokenizer {
namespace {

// A byte that is visible in Latin-1 is its own character. The other 68 take the characters from U+0100 on.
struct Alphabet {
  std::array<char32_t, 256> character_of{};
  std::array<int16_t, 256 + 68> byte_of{};  // -1 outside the alphabet.

  constexpr Alphabet() {
    byte_of.fill(-1);
    char32_t spare = 0x100;
    for (int16_t byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      character_of[byte] = visible ? byte : spare++;
      byte_of[character_of[byte]] = byte;
    }
  }
};

constexpr Alphabet alphabet;

}  // namespace

void spell_bytes(std::string_view bytes, std::string& spelling) {
  for (const char byte : bytes) {
    const char32_t character = alphabet.character_of[static_cast<unsigned char>(byte)];
    if (character < 0x80) {
      spelling += byte;
    } else {
      spelling += static_cast<char>(0xC0 | character >> 6);
      spelling += static_cast<char>(0x80 | (character & 0x3F));
    }
  }
}

std::string bytes_of(std::string_view token) {
  std::string bytes;
  for (size_t offset = 0; offset < token.size();) {
    const char32_t character = next_character(token, offset);
    if (character >= alphabet.byte_of.size() || alphabet.byte_of[character] < 0) return std::string(token);
    bytes += static_cast<char>(alphabet.byte_of[character]);
  }
  return bytes;
}

}  // namespace troupe::tokenizer
