#include "config/spelling.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "core/letter_case.hpp"

namespace troupe {
namespace {

// Edit distance in which leaving letters out is cheap, since people shorten names.
int distance(std::string_view word, std::string_view candidate) {
  constexpr int omission = 1;
  constexpr int mistake = 5;
  std::vector<int> row(candidate.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : word) {
    int diagonal = std::exchange(row[0], row[0] + mistake);
    for (size_t j = 1; j < row.size(); ++j) {
      const int aligned = diagonal + (letter == candidate[j - 1] ? 0 : mistake);
      diagonal = std::exchange(row[j], std::min({aligned, row[j] + mistake, row[j - 1] + omission}));
    }
  }
  return row.back();
}

// Each part of the word starts a part of the candidate, in order: grad_accum. But beta is not short for
// beta1.
bool is_short_for(std::string_view word, std::string_view candidate) {
  const auto take_part = [](std::string_view& name) {
    const std::string_view part = name.substr(0, name.find('_'));
    name.remove_prefix(std::min(part.size() + 1, name.size()));
    return part;
  };
  while (!word.empty()) {
    const std::string_view start = take_part(word);
    for (;;) {
      if (candidate.empty()) return false;
      const std::string_view part = take_part(candidate);
      if (part == start) break;
      if (start.size() >= 3 && part.starts_with(start) && part[start.size()] > '9') break;
    }
  }
  return true;
}

bool is_typo_of(std::string_view word, std::string_view candidate) {
  const int most = word.size() < 4 ? 1 : word.size() < 12 ? 6 : 12;
  return std::abs(std::ssize(word) - std::ssize(candidate)) <= 2 && distance(word, candidate) <= most;
}

}  // namespace

std::optional<std::string_view> near_spelling(std::string_view word,
                                              std::span<const std::string_view> candidates) {
  // No name is so long, and the work grows with the length.
  const std::string typed = lower_case(word.substr(0, 100));
  std::optional<std::string_view> nearest;
  for (const std::string_view candidate : candidates) {
    if (is_typo_of(typed, candidate) && (!nearest || distance(typed, candidate) < distance(typed, *nearest)))
      nearest = candidate;
  }
  if (nearest || typed.size() < 3) return nearest;
  const auto longer =
      std::ranges::find_if(candidates, [&](std::string_view name) { return is_short_for(typed, name); });
  return longer == candidates.end() ? std::nullopt : std::optional(*longer);
}

std::string suggestion_for(std::string_view word, std::span<const std::string_view> candidates,
                           std::string_view prefix) {
  const std::optional<std::string_view> nearest = near_spelling(word, candidates);
  return nearest ? fmt::format("; the nearest is {}{}", prefix, *nearest) : "";
}

bool is_misspelling(std::string_view word, std::string_view name) {
  constexpr int one_mistake_or_swap = 6;
  return word.size() >= 6 && std::abs(std::ssize(word) - std::ssize(name)) <= 2 &&
         distance(lower_case(word), name) <= one_mistake_or_swap;
}

}  // namespace troupe
