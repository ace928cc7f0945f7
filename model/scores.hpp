// How well a classifier did.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "config/problem_type.hpp"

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

// Takes an evaluation's tallies, as RowNeeds describes them.
// With several labels a row, accuracy is the share of rows that predict exactly their labels, `f1` the mean
// over the labels that occur, and `f1_micro` that of all labels together. Regression's metrics are means over
// its outputs, and the correlation of a constant counts as 0.
Metrics metrics_of(ProblemType problem, std::span<const double> tallies);

// The part of the tallies that score_predictions takes. Regression has none.
std::span<const double> class_counts_in(ProblemType problem, std::span<const double> tallies);

}  // namespace troupe
