// Reads the text of one setting.
#pragma once

#include "config/declarations.hpp"
#include "config/refusals.hpp"

namespace troupe {

// Splits at spaces.
std::vector<std::string_view> words_of(std::string_view text);

// The words that transformers and YAML take for true and false.
std::optional<bool> parse_truth(const std::string& text);

// Like parse_truth, but throws InputError for any other word.
bool truth_of(std::string_view name, const GivenValue& given);

// A JSON array of strings, or else text in which commas outside brackets separate the items. Throws
// InputError.
std::vector<std::string> items_of(std::string_view name, const GivenValue& given);

// The inverse of items_of.
std::string list_text(const std::vector<std::string>& items);

// Checks a value and stores it in its field. Throws InputError.
void read_value(const Declaration& declaration, const GivenValue& given, Settings& settings);

// Like read_value for each declared setting, with every fault going to `refusals`. Other names are passed
// over.
void read_values(const GivenSettings& given, Settings& settings, Refusals& refusals);

}  // namespace troupe
