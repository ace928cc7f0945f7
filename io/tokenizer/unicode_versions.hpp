// Bridges Unicode versions. `tokenizers` matches patterns by Unicode 16, finds digits and lower case by 17,
// normalises by 9 and has BERT's classes by 8, while the system's PCRE2 and utf8proc may know any version
// from 14 on.
#pragma once

namespace troupe::tokenizer {

// A character that the system's libraries classify as `tokenizers` classifies this one, and whose UTF-8 is
// as long. For nearly all, that is the character itself.
char32_t stand_in(char32_t character);

// Whether it became a number in Unicode 17.
bool is_newest_number(char32_t character);

// Whether normalisation must pass it by, as Unicode 9 would: neither decomposed, reordered nor composed.
bool is_too_new_to_normalize(char32_t character);

// The lower case of a letter that gained one after Unicode 14. Any other character is returned as it is.
char32_t newest_lowercase(char32_t character);

// Whether it became a format character after Unicode 8, if it is one in Unicode 16.
bool is_late_format(char32_t character);

// Whether the character was in a class in Unicode 8, or 9 for marks, given whether it is in Unicode 16.
bool was_punctuation(char32_t character, bool is_now);
bool was_mark(char32_t character, bool is_now);
bool was_nonspacing_mark(char32_t character, bool is_now);

}  // namespace troupe::tokenizer
