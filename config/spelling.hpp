// Finds what a mistyped name most likely meant.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace troupe {

// The candidate that `word` is a typo of, or else the first that it is short for. None if no candidate is
// near.
std::optional<std::string_view> near_spelling(std::string_view word,
                                              std::span<const std::string_view> candidates);

// "; the nearest is NAME", to end a refusal with, or nothing. `prefix` goes before the name.
std::string suggestion_for(std::string_view word, std::span<const std::string_view> candidates,
                           std::string_view prefix = "");

// Whether `word` differs from `name` by no more than a typo.
bool is_misspelling(std::string_view word, std::string_view name);

}  // namespace troupe
