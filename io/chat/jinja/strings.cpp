#include "io/chat/jinja/strings.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>

#include "io/chat/jinja/value.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe::jinja {
namespace {

using tokenizer::append_character;
using tokenizer::next_character;
using tokenizer::previous_character;

bool in_categories(char32_t character, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
  return first <= category && category <= last;
}

bool is_cased(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

bool is_line_break(char32_t character) {
  return std::u32string_view(U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029").find(character) != npos;
}

// Some small letters, such as ß and the ligatures, have several capitals: those of their case folding.
void append_capital(std::string& out, char32_t character, bool first_only) {
  utf8proc_int32_t folded[4] = {static_cast<utf8proc_int32_t>(character)};
  int boundary = 0;
  utf8proc_ssize_t count = 1;
  if (character >= 0x80 && !is_upper(character))
    count = utf8proc_decompose_char(folded[0], folded, 4, UTF8PROC_CASEFOLD, &boundary);
  if (count < 2 || count > 4) {
    const auto code = static_cast<utf8proc_int32_t>(character);
    return append_character(out, first_only ? utf8proc_totitle(code) : utf8proc_toupper(code));
  }
  for (int i = 0; i < count; ++i)
    append_character(out, i > 0 && first_only ? folded[i] : utf8proc_toupper(folded[i]));
}

void append_small(std::string& out, char32_t character, bool ends_word) {
  if (character == U'\u0130')
    out += "i\u0307";
  else if (character == U'\u03A3' && ends_word)
    out += "\u03C2";
  else
    append_character(out, utf8proc_tolower(static_cast<utf8proc_int32_t>(character)));
}

// Collects parts of a text, and pays for them.
struct Parts {
  const Text& text;
  Budget& budget;
  std::vector<Text> all;

  void add(size_t begin, size_t end) {
    budget.spend(1 + text.labels().size());
    check_item_count(all.size() + 1);
    all.push_back(text.slice(begin, end));
  }
};

void split_at_whitespace(Parts& parts, int64_t count, Side from) {
  const std::string_view whole = parts.text.bytes();
  for (std::string_view rest = strip(whole, from); !rest.empty(); rest = strip(rest, from)) {
    size_t begin = 0;
    size_t end = rest.size();
    if (count-- != 0) {
      if (from == Side::left) {
        end = 0;
        for (size_t at = 0; at < rest.size() && !is_whitespace(next_character(rest, at));) end = at;
      } else {
        begin = end;
        for (size_t at = end; at > 0 && !is_whitespace(previous_character(rest, at));) begin = at;
      }
    }
    const size_t base = rest.data() - whole.data();
    parts.add(base + begin, base + end);
    rest = from == Side::left ? rest.substr(end) : rest.substr(0, begin);
  }
}

// From the right, this searches the reversed bytes.
void split_at_separator(Parts& parts, std::string_view separator, int64_t count, Side from) {
  if (separator.empty()) throw InputError("a string is split at an empty separator");
  std::string bytes(parts.text.bytes());
  std::string wanted(separator);
  if (from == Side::right) {
    std::reverse(bytes.begin(), bytes.end());
    std::reverse(wanted.begin(), wanted.end());
  }
  for (size_t begin = 0; begin <= bytes.size();) {
    const size_t end = std::min(bytes.size(), count-- == 0 ? npos : find_text(bytes, wanted, begin));
    if (from == Side::right)
      parts.add(bytes.size() - end, bytes.size() - begin);
    else
      parts.add(begin, end);
    begin = end + wanted.size();
  }
}

}  // namespace

bool is_whitespace(char32_t character) {
  if (character < 0x80)
    return (character >= '\t' && character <= '\r') || (character >= 0x1C && character <= ' ');
  return character == 0x85 || in_categories(character, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_printable(char32_t character) {
  return character == ' ' || in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool is_letter(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool is_digit(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND);
}

bool is_upper(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LU);
}

bool is_lower(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL);
}

size_t count_characters(std::string_view text) {
  return std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xC0) != 0x80; });
}

size_t offset_of_character(std::string_view text, size_t index) {
  size_t offset = 0;
  for (; index > 0 && offset < text.size(); --index) next_character(text, offset);
  return offset;
}

size_t find_text(std::string_view text, std::string_view part, size_t from) {
  if (from > text.size()) return npos;
  if (part.empty()) return from;
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found ? static_cast<const char*>(found) - text.data() : npos;
}

std::string_view strip(std::string_view text, Side side, std::optional<std::string_view> characters) {
  std::u32string set;
  for (size_t offset = 0; characters && offset < characters->size();)
    set += next_character(*characters, offset);
  std::sort(set.begin(), set.end());
  const auto goes = [&](char32_t character) {
    return characters ? std::binary_search(set.begin(), set.end(), character) : is_whitespace(character);
  };
  size_t begin = 0;
  size_t end = text.size();
  if (side != Side::right)
    for (size_t at = 0; at < end && goes(next_character(text, at));) begin = at;
  if (side != Side::left)
    for (size_t at = end; at > begin && goes(previous_character(text, at));) end = at;
  return text.substr(begin, end - begin);
}

Text strip(const Text& text, Side side, std::optional<std::string_view> characters) {
  const std::string_view kept = strip(text.bytes(), side, characters);
  const size_t begin = kept.data() - text.bytes().data();
  return text.slice(begin, begin + kept.size());
}

std::vector<Text> split(const Text& text, std::optional<std::string_view> separator, int64_t count, Side from,
                        Budget& budget) {
  Parts parts{text, budget};
  if (separator)
    split_at_separator(parts, *separator, count, from);
  else
    split_at_whitespace(parts, count, from);
  if (from == Side::right) std::reverse(parts.all.begin(), parts.all.end());
  return std::move(parts.all);
}

std::vector<Text> split_lines(const Text& text, bool keep_ends, Budget& budget) {
  const std::string_view bytes = text.bytes();
  Parts lines{text, budget};
  size_t begin = 0;
  for (size_t offset = 0; offset < bytes.size();) {
    const size_t end = offset;
    if (!is_line_break(next_character(bytes, offset))) continue;
    if (bytes.substr(end, 2) == "\r\n") ++offset;
    lines.add(begin, keep_ends ? offset : end);
    begin = offset;
  }
  if (begin < bytes.size()) lines.add(begin, bytes.size());
  return std::move(lines.all);
}

Text replace(const Text& text, std::string_view old, const Text& with, int64_t count, Budget& budget) {
  Text result;
  size_t copied = 0;
  for (size_t at = 0; count-- != 0 && (at = find_text(text.bytes(), old, at)) != npos;) {
    budget.spend(1 + text.labels().size() + with.steps());
    result.append(text, copied, at);
    result.append(with);
    copied = at += old.size();
    // An empty string is found before each character and at the end.
    if (old.empty()) at += at < text.size() ? offset_of_character(text.bytes().substr(at), 1) : 1;
  }
  result.append(text, copied, text.size());
  return result;
}

Text change_case(const Text& text, Case wanted) {
  char32_t previous = ' ';
  return text.rewritten([&](std::string& out, char32_t character, size_t offset) {
    const bool opens_word = is_whitespace(previous) || std::u32string_view(U"-({[<").find(previous) != npos;
    if (wanted == Case::upper || (wanted == Case::title_words && opens_word)) {
      append_capital(out, character, false);
    } else if ((wanted == Case::capitalized && offset == 0) ||
               (wanted == Case::title && !is_cased(previous))) {
      append_capital(out, character, true);
    } else {
      next_character(text.bytes(), offset);
      const bool last = offset == text.size() || !is_cased(next_character(text.bytes(), offset));
      append_small(out, character, is_cased(previous) && last);
    }
    previous = character;
  });
}

Text escape_html(const Text& text) {
  if (text.markup) return text;
  Text escaped = text.rewritten([](std::string& out, char32_t character, size_t) {
    switch (character) {
      case '&': out += "&amp;"; break;
      case '<': out += "&lt;"; break;
      case '>': out += "&gt;"; break;
      case '"': out += "&#34;"; break;
      case '\'': out += "&#39;"; break;
      default: append_character(out, character);
    }
  });
  escaped.markup = true;
  return escaped;
}

}  // namespace troupe::jinja
