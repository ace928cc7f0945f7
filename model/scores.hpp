// How well a classifier did.
#pragma once

#include <span>

namespace troupe {

struct Scores {
  double accuracy = 0;
  // Of class 1 if there are two. Otherwise the mean over the classes that occur as a label or a prediction.
  double f1 = 0;
};

// Takes what kernel::CountPredictions counts, for at least one row.
Scores score_predictions(std::span<const double> counts);

}  // namespace troupe
