#include "io/tokenizer/unicode_versions.hpp"

namespace troupe::tokenizer {

// PCRE2 counts the Mongolian vowel separator as a space.
char32_t stand_in(char32_t character) { return character == 0x180E ? 0x2060 : character; }

bool is_newest_number(char32_t character) { return character >= 0x11DE0 && character <= 0x11DE9; }

bool is_too_new_to_normalize(char32_t character) { return character == 0x11938; }

}  // namespace troupe::tokenizer
