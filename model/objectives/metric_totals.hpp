// Gathers an objective's metrics over the documents of a whole step or evaluation.
#pragma once

#include <algorithm>

#include "config/problem_type.hpp"

namespace troupe {

class MetricTotals {
 public:
  // The metric is the sum of all `sum` over the sum of all `count`. It is absent while that is zero.
  void add_mean(const std::string& name, double sum, double count = 1) {
    means_[name].first += sum;
    means_[name].second += count;
  }
  void add_least(const std::string& name, double value) {
    double& least = extremes_.try_emplace(name, value).first->second;
    least = std::min(least, value);
  }
  void add_greatest(const std::string& name, double value) {
    double& greatest = extremes_.try_emplace(name, value).first->second;
    greatest = std::max(greatest, value);
  }

  NamedMetrics values() const {
    NamedMetrics all = extremes_;
    for (const auto& [name, mean] : means_) {
      if (mean.second > 0) all[name] = mean.first / mean.second;
    }
    return all;
  }

 private:
  std::map<std::string, std::pair<double, double>> means_;
  NamedMetrics extremes_;
};

}  // namespace troupe
