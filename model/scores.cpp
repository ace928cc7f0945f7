#include "model/scores.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/score.hpp"

namespace troupe {
namespace {

double share_of_rows(double part, double whole) { return whole > 0 ? part / whole : 0; }

Metrics multi_label_metrics(std::span<const double> counts, double rows, double exact_rows) {
  const size_t labels = counts.size() / 3;
  double all_right = 0;
  double all_marks = 0;
  double f1_sum = 0;
  double occurring = 0;
  for (size_t id = 0; id < labels; ++id) {
    const double marks = counts[id] + counts[labels + id];
    all_marks += marks;
    all_right += counts[2 * labels + id];
    f1_sum += share_of_rows(2 * counts[2 * labels + id], marks);
    occurring += marks > 0 ? 1 : 0;
  }
  return {.accuracy = share_of_rows(exact_rows, rows),
          .f1 = share_of_rows(f1_sum, occurring),
          .f1_micro = share_of_rows(2 * all_right, all_marks)};
}

Metrics regression_metrics(std::span<const double> sums, double rows) {
  // A smaller part of the mean square is only the sums' rounding.
  constexpr double least_variance = 1e-12;
  const size_t outputs = sums.size() / kernel::regression_sums;
  double mse = 0;
  double mae = 0;
  double pearson = 0;
  for (size_t output = 0; output < outputs; ++output) {
    const auto mean = [&](kernel::RegressionSum sum) {
      return share_of_rows(sums[sum * outputs + output], rows);
    };
    mse += mean(kernel::sum_squared_error);
    mae += mean(kernel::sum_error);
    const double x = mean(kernel::sum_x);
    const double y = mean(kernel::sum_y);
    const double x_variance = mean(kernel::sum_xx) - x * x;
    const double y_variance = mean(kernel::sum_yy) - y * y;
    if (x_variance > least_variance * x * x && y_variance > least_variance * y * y)
      pearson += std::clamp((mean(kernel::sum_xy) - x * y) / std::sqrt(x_variance * y_variance), -1.0, 1.0);
  }
  const auto count = static_cast<double>(outputs);
  return {.mse = mse / count, .mae = mae / count, .pearson = pearson / count};
}

}  // namespace

Scores score_predictions(std::span<const double> counts) {
  const size_t classes = counts.size() / 3;
  const std::span labelled = counts.first(classes);
  const std::span predicted = counts.subspan(classes, classes);
  const std::span right = counts.last(classes);
  Scores scores{
      share_of_rows(std::reduce(right.begin(), right.end()), std::reduce(labelled.begin(), labelled.end()))};
  double sum = 0;
  double occurring = 0;
  for (size_t id = 0; id < classes; ++id) {
    const double both = labelled[id] + predicted[id];
    scores.classes.push_back({static_cast<int64_t>(labelled[id]), share_of_rows(right[id], predicted[id]),
                              share_of_rows(right[id], labelled[id]), share_of_rows(2 * right[id], both)});
    if (both == 0 || (classes == 2 && id == 0)) continue;
    sum += scores.classes.back().f1;
    ++occurring;
  }
  scores.f1 = share_of_rows(sum, occurring);
  return scores;
}

Metrics metrics_of(ProblemType problem, std::span<const double> tallies) {
  if (problem == ProblemType::single_label) {
    const Scores scores = score_predictions(tallies);
    return {scores.accuracy, scores.f1};
  }
  const std::span sums = tallies.first(tallies.size() - 2);
  const std::span rows = tallies.last(2);
  return problem == ProblemType::regression ? regression_metrics(sums, rows[0])
                                            : multi_label_metrics(sums, rows[0], rows[1]);
}

std::span<const double> class_counts_in(ProblemType problem, std::span<const double> tallies) {
  if (problem == ProblemType::single_label) return tallies;
  return tallies.first(problem == ProblemType::multi_label ? tallies.size() - 2 : 0);
}

}  // namespace troupe
