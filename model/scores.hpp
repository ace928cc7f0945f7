// How well a classifier did.
#pragma once

#include <span>

namespace troupe {

struct Scores {
  double accuracy = 0;
  // The F1 of class 1 if there are two classes, else the mean over classes that occur as label or prediction.
  double f1 = 0;
};

// Takes what kernel::CountPredictions counts, for at least one row.
Scores score_predictions(std::span<const double> counts);

}  // namespace troupe
