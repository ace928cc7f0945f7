#include "model/load_balance.hpp"

#include <algorithm>
#include <numeric>

namespace troupe {

LoadBalance load_balance_of(const Routers& routers, std::span<const double> tallies, int64_t tokens) {
  const auto row = [&](size_t index) { return tallies.subspan(index * routers.experts, routers.experts); };
  const auto experts = static_cast<double>(routers.experts);
  LoadBalance balance;
  double all_counts = 0;
  double products = 0;
  for (size_t router = 0; router < routers.layers.size(); ++router) {
    const std::span<const double> counts = row(1 + router);
    const double sum = std::reduce(counts.begin(), counts.end());
    if (sum == 0) return {};
    balance.expert_load[routers.layers[router]] = std::ranges::max(counts) * experts / sum;
    all_counts += sum;
    products = std::inner_product(counts.begin(), counts.end(), row(0).begin(), products);
  }
  if (routers.balance_weight == 0) return balance;
  balance.loss = experts * static_cast<double>(routers.choices) * products / all_counts /
                 static_cast<double>(std::ssize(routers.layers) * tokens);
  balance.weighted_loss = routers.balance_weight * *balance.loss;
  return balance;
}

}  // namespace troupe
