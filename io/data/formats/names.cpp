#include "io/data/formats/names.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "core/letter_case.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

// Unicode's NFKC_Casefold, which also makes other spaces plain ones and drops invisible characters.
std::string folded_case(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) return lower_case(text);
  constexpr auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE);
  utf8proc_uint8_t* bytes = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &bytes, options);
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(bytes, std::free);
  return size < 0 ? std::string(text) : std::string(bytes, bytes + size);
}

}  // namespace

std::string label_key(std::string_view label) {
  std::string key = folded_case(label);
  std::erase_if(key, [](char letter) { return letter == ' ' || (letter >= '\t' && letter <= '\r'); });
  if (key.ends_with('.') && key.find_first_not_of('.') != std::string::npos) key.pop_back();
  return key;
}

std::string name_key(std::string_view name) {
  std::string key = label_key(name);
  std::erase_if(key, [](char letter) { return letter == '_' || letter == '-'; });
  return key;
}

std::string_view without_spaces_around(std::string_view text) {
  constexpr std::string_view spaces = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(spaces)));
  return text.substr(0, text.find_last_not_of(spaces) + 1);
}

bool is_blank(std::string_view text) { return tokenizer::end_of_spaces(text, 0) == text.size(); }

}  // namespace troupe
