#include "model/scores.hpp"

#include <numeric>

namespace troupe {

Scores score_predictions(std::span<const double> counts) {
  const size_t classes = counts.size() / 3;
  const std::span labelled = counts.first(classes);
  const std::span predicted = counts.subspan(classes, classes);
  const std::span right = counts.last(classes);
  double sum = 0;
  double occurring = 0;
  for (size_t id = classes == 2 ? 1 : 0; id < classes; ++id) {
    if (labelled[id] + predicted[id] == 0) continue;
    sum += 2 * right[id] / (labelled[id] + predicted[id]);
    ++occurring;
  }
  return {std::reduce(right.begin(), right.end()) / std::reduce(labelled.begin(), labelled.end()),
          occurring > 0 ? sum / occurring : 0};
}

}  // namespace troupe
