// Bridges Unicode versions. `tokenizers` matches patterns by Unicode 16, finds digits by 17 and normalises
// by 9, while the system's PCRE2 and utf8proc may know any version from 14 on.
#pragma once

namespace troupe::tokenizer {

// A character that the system's libraries classify as `tokenizers` classifies this one, and whose UTF-8 is
// as long. For nearly all, that is the character itself.
char32_t stand_in(char32_t character);

// Whether it became a number in Unicode 17.
bool is_newest_number(char32_t character);

// Whether normalisation must pass it by, as Unicode 9 would: neither decomposed, reordered nor composed.
bool is_too_new_to_normalize(char32_t character);

}  // namespace troupe::tokenizer
