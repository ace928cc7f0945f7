// Python's operations on strings, which count in characters and know Unicode.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "io/chat/jinja/limits.hpp"
#include "io/chat/jinja/text.hpp"

namespace troupe::jinja {

bool is_whitespace(char32_t character);
bool is_printable(char32_t character);
bool is_letter(char32_t character);
bool is_digit(char32_t character);
bool is_upper(char32_t character);
bool is_lower(char32_t character);

size_t count_characters(std::string_view text);

// Where the character with this index starts, or the text's size if it has no more than that.
size_t offset_of_character(std::string_view text, size_t index);

// As string_view::find, in linear time whatever the texts.
size_t find_text(std::string_view text, std::string_view part, size_t from = 0);

enum class Side { left, right, both };

// Without `characters`, strips whitespace.
std::string_view strip(std::string_view text, Side side = Side::both,
                       std::optional<std::string_view> characters = std::nullopt);
Text strip(const Text& text, Side side, std::optional<std::string_view> characters);

// Without a separator, splits at runs of whitespace. A negative count is no limit.
std::vector<Text> split(const Text& text, std::optional<std::string_view> separator, int64_t count, Side from,
                        Budget& budget);
std::vector<Text> split_lines(const Text& text, bool keep_ends, Budget& budget);
Text replace(const Text& text, std::string_view old, const Text& with, int64_t count, Budget& budget);

enum class Case {
  upper,
  lower,
  capitalized,
  title,       // The method: a word starts after anything but a cased letter.
  title_words  // The filter: a word starts after whitespace, a hyphen or an opening bracket.
};
Text change_case(const Text& text, Case wanted);

// Returns markup, and leaves markup as it is.
Text escape_html(const Text& text);

}  // namespace troupe::jinja
