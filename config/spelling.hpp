// Finds what a mistyped name most likely meant.
#pragma once

#include <span>
#include <string_view>

namespace troupe {

// There must be at least one candidate.
std::string_view nearest_spelling(std::string_view word, std::span<const std::string_view> candidates);

// Whether `word` differs from `name` by no more than a typo.
bool is_misspelling(std::string_view word, std::string_view name);

}  // namespace troupe
