// How well a classifier did.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace troupe {

struct ClassScores {
  int64_t rows = 0;  // That have the class as their label.
  double precision = 0;
  double recall = 0;
  double f1 = 0;
};

struct Scores {
  double accuracy = 0;
  // The F1 of class 1 if there are two classes, else the mean over classes that occur as label or prediction.
  double f1 = 0;
  std::vector<ClassScores> classes;  // By id. A share of no rows counts as 0.
};

// Takes what kernel::CountPredictions counts, for at least one row.
Scores score_predictions(std::span<const double> counts);

}  // namespace troupe
