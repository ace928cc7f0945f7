#include <cmath>

#include "tests/kernels/reference.hpp"

namespace troupe::test::reference {

void run(const kernel::PoolRows& call) {
  for (int64_t document = 0; document < call.means.rows; ++document) {
    const Range tokens{index_at(call.offsets, document), index_at(call.offsets, document + 1)};
    for (int64_t col = 0; col < call.means.cols; ++col) {
      at(call.means, document, col) = 0;
      for (int64_t row = 0; row < call.input.rows; ++row) {
        if (tokens.contains(call.first_token + row))
          at(call.means, document, col) += at(call.input, row, col) / static_cast<double>(tokens.size());
      }
    }
  }
}

void run(const kernel::PoolRowsBackward& call) {
  for (int64_t document = 0; document < call.means_gradient.rows; ++document) {
    const Range tokens{index_at(call.offsets, document), index_at(call.offsets, document + 1)};
    for (int64_t row = 0; row < call.input_gradient.rows; ++row) {
      if (!tokens.contains(call.first_token + row)) continue;
      for (int64_t col = 0; col < call.input_gradient.cols; ++col) {
        at(call.input_gradient, row, col) =
            at(call.means_gradient, document, col) / static_cast<double>(tokens.size());
      }
    }
  }
}

void run(const kernel::ValueLoss& call) {
  const double scale = call.scale * (call.loss_scale != nullptr ? *call.loss_scale : 1);
  const bool is_squared = call.criterion == kernel::ValueCriterion::squared_error;
  for (int64_t target = 0; target < call.scores.rows; ++target) {
    const double weight =
        (call.weights.present() ? at(call.weights, target) : 1) / static_cast<double>(call.scores.cols);
    for (int64_t col = 0; col < call.scores.cols; ++col) {
      const double x = at(call.scores, target, col);
      const double y = at(call.values, target, col);
      if (call.loss.present())
        at(call.loss, 0) += weight * (is_squared ? (x - y) * (x - y) : std::log(1 + std::exp(x)) - x * y);
      if (call.gradient.present())
        at(call.gradient, target, col) =
            weight * scale * (is_squared ? 2 * (x - y) : 1 / (1 + std::exp(-x)) - y);
    }
  }
}

void run(const kernel::TallyValues& call) {
  for (int64_t target = 0; target < call.scores.rows; ++target) {
    int64_t hits = 0;
    for (int64_t col = 0; col < call.scores.cols; ++col) {
      const double x = at(call.scores, target, col);
      const double y = at(call.values, target, col);
      if (call.criterion == kernel::ValueCriterion::sigmoid_cross_entropy) {
        at(call.sums, 0, col) += y >= 0.5 ? 1 : 0;
        at(call.sums, 1, col) += x > 0 ? 1 : 0;
        at(call.sums, 2, col) += y >= 0.5 && x > 0 ? 1 : 0;
        hits += (y >= 0.5) == (x > 0) ? 1 : 0;
        continue;
      }
      at(call.sums, kernel::sum_x, col) += x;
      at(call.sums, kernel::sum_y, col) += y;
      at(call.sums, kernel::sum_xx, col) += x * x;
      at(call.sums, kernel::sum_yy, col) += y * y;
      at(call.sums, kernel::sum_xy, col) += x * y;
      at(call.sums, kernel::sum_squared_error, col) += (x - y) * (x - y);
      at(call.sums, kernel::sum_error, col) += std::abs(x - y);
    }
    if (call.scores.cols == hits) at(call.targets, 0, 1) += 1;
    at(call.targets, 0, 0) += 1;
  }
}

}  // namespace troupe::test::reference
