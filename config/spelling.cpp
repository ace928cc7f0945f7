#include "config/spelling.hpp"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "core/letter_case.hpp"

namespace troupe {
namespace {

// Edit distance in which leaving letters out is cheap, since people shorten names: batch_size, epochs.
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

}  // namespace

std::string_view nearest_spelling(std::string_view word, std::span<const std::string_view> candidates) {
  // No name is so long, and the work grows with the length.
  word = word.substr(0, 100);
  return *std::min_element(candidates.begin(), candidates.end(), [&](std::string_view a, std::string_view b) {
    return distance(word, a) < distance(word, b);
  });
}

bool is_misspelling(std::string_view word, std::string_view name) {
  constexpr int one_mistake_or_swap = 6;
  return word.size() >= 6 && std::abs(std::ssize(word) - std::ssize(name)) <= 2 &&
         distance(lower_case(word), name) <= one_mistake_or_swap;
}

}  // namespace troupe
