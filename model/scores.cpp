#include "model/scores.hpp"

#include <numeric>

namespace troupe {

Scores score_predictions(std::span<const double> counts) {
  const size_t classes = counts.size() / 3;
  const std::span labelled = counts.first(classes);
  const std::span predicted = counts.subspan(classes, classes);
  const std::span right = counts.last(classes);
  const auto share = [](double part, double whole) { return whole > 0 ? part / whole : 0; };
  Scores scores{
      share(std::reduce(right.begin(), right.end()), std::reduce(labelled.begin(), labelled.end()))};
  double sum = 0;
  double occurring = 0;
  for (size_t id = 0; id < classes; ++id) {
    const double both = labelled[id] + predicted[id];
    scores.classes.push_back({static_cast<int64_t>(labelled[id]), share(right[id], predicted[id]),
                              share(right[id], labelled[id]), share(2 * right[id], both)});
    if (both == 0 || (classes == 2 && id == 0)) continue;
    sum += scores.classes.back().f1;
    ++occurring;
  }
  scores.f1 = share(sum, occurring);
  return scores;
}

}  // namespace troupe
