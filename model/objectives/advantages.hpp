// From a generation's rewards to each completion's advantage, with every statistic over the whole generation.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "config/problem_type.hpp"
#include "core/completion.hpp"

namespace troupe {

// One function's rewards, by completion. NaN stands for none.
struct WeightedRewards {
  std::string name;
  double weight = 1;
  std::vector<double> values;
};

struct Advantages {
  // `scaling` is the setting scale_rewards. Each `group` consecutive completions share a prompt.
  Advantages(const std::vector<WeightedRewards>& functions, int64_t group, std::string_view scaling);

  std::vector<double> rewards;  // The weighted sums, or NaN where no function gave a reward.
  std::vector<double> values;
  NamedMetrics metrics;
};

NamedMetrics length_metrics(std::span<const Completion> completions);

}  // namespace troupe
