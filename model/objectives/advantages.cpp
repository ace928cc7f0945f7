#include "model/objectives/advantages.hpp"

#include <cmath>

#include "model/objectives/metric_totals.hpp"

namespace troupe {
namespace {

// Of the values that are not NaN. Fewer than two have no deviation.
struct Spread {
  explicit Spread(std::span<const double> values) {
    double squares = 0;
    for (const double value : values) {
      if (std::isnan(value)) continue;
      const double distance = value - mean;
      mean += distance / ++count;
      squares += distance * (value - mean);
    }
    if (count > 1) deviation = std::sqrt(squares / (count - 1));
  }

  void report(const std::string& mean_name, const std::string& deviation_name, NamedMetrics& metrics) const {
    if (count > 0) metrics.insert({{mean_name, mean}, {deviation_name, deviation}});
  }

  double count = 0;
  double mean = 0;
  double deviation = 0;
};

}  // namespace

Advantages::Advantages(const std::vector<WeightedRewards>& functions, int64_t group, std::string_view scaling)
    : rewards(functions.at(0).values.size(), NAN) {
  for (const auto& [name, weight, own] : functions) {
    Spread(own).report("rewards/" + name + "/mean", "rewards/" + name + "/std", metrics);
    for (size_t place = 0; place < rewards.size(); ++place) {
      if (!std::isnan(own[place]))
        rewards[place] = (std::isnan(rewards[place]) ? 0 : rewards[place]) + weight * own[place];
    }
  }
  const Spread all(rewards);
  all.report("reward", "reward_std", metrics);
  double flat = 0;
  for (size_t first = 0; first < rewards.size(); first += group) {
    const std::span<const double> own = std::span(rewards).subspan(first, group);
    const Spread spread(own);
    const double deviation = scaling == "batch" ? all.deviation : spread.deviation;
    if (deviation <= 1e-8) flat += static_cast<double>(group);
    for (const double reward : own)
      values.push_back(
          std::isnan(reward) ? 0 : (reward - spread.mean) / (scaling == "none" ? 1 : deviation + 1e-4));
  }
  metrics["frac_reward_zero_std"] = flat / static_cast<double>(rewards.size());
}

NamedMetrics length_metrics(std::span<const Completion> completions) {
  MetricTotals totals;
  const auto add = [&](const std::string& kind, double length) {
    totals.add_mean("completions/mean_" + kind, length);
    totals.add_least("completions/min_" + kind, length);
    totals.add_greatest("completions/max_" + kind, length);
  };
  for (const Completion& completion : completions) {
    const auto length = static_cast<double>(completion.ids.size());
    add("length", length);
    if (!completion.is_cut) add("terminated_length", length);
    totals.add_mean("completions/clipped_ratio", completion.is_cut ? 1 : 0);
  }
  // As in TRL, where none has ended.
  if (!totals.values().contains("completions/mean_terminated_length")) add("terminated_length", 0);
  return totals.values();
}

}  // namespace troupe
