// A classifier's pooling and its losses on numbers. They touch few elements, so they are plain loops.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/staging.hpp"
#include "kernels/cpu/sums.hpp"
#include "kernels/cpu/tasks.hpp"

namespace troupe::cpu {
namespace {

// A document's length, and its rows in a matrix of tokens.
struct PooledDocument {
  PooledDocument(const View& offsets, int64_t document, int64_t first_token, const View& tokens) {
    const Range whole{*offsets.row<int32_t>(document), *offsets.row<int32_t>(document + 1)};
    length = static_cast<float>(std::max<int64_t>(whole.size(), 1));
    rows = whole.shifted(-first_token).within({0, tokens.rows});
  }

  float length;
  Range rows;
};

// The row in f32, in the calling thread's scratch.
View widened_row(const View& view, int64_t row) {
  const View copy = View::vector(thread_scratch(view.cols), DType::f32, view.cols);
  copy_matrix(view.row_range({row, row + 1}), copy);
  return copy;
}

// Turns the scores into their derivatives, and returns the sum of their losses.
double differentiate_scores(kernel::ValueCriterion criterion, std::span<float> scores, const float* values,
                            double scale) {
  double sum = 0;
  for (float& score : scores) {
    const double x = score;
    const double y = *values++;
    if (criterion == kernel::ValueCriterion::squared_error) {
      sum += (x - y) * (x - y);
      score = static_cast<float>(2 * (x - y) * scale);
    } else {
      const double tail = std::exp(-std::abs(x));
      sum += std::max(x, 0.0) - x * y + std::log1p(tail);
      score = static_cast<float>(((x > 0 ? 1 : tail) / (1 + tail) - y) * scale);
    }
  }
  return sum;
}

}  // namespace

void run(ThreadPool& pool, const kernel::PoolRows& call) {
  for_each_task(pool, call.means.rows, [&](int64_t index) {
    const PooledDocument document(call.offsets, index, call.first_token, call.input);
    const std::span mean(call.means.row<float>(index), call.means.cols);
    std::ranges::fill(mean, 0.0F);
    for (int64_t row = document.rows.begin; row < document.rows.end; ++row)
      add_matrix(call.input.row_range({row, row + 1}), call.means.row_range({index, index + 1}));
    for (float& sum : mean) sum /= document.length;
  });
}

void run(ThreadPool& pool, const kernel::PoolRowsBackward& call) {
  for_each_task(pool, call.means_gradient.rows, [&](int64_t index) {
    const PooledDocument document(call.offsets, index, call.first_token, call.input_gradient);
    const View share = widened_row(call.means_gradient, index);
    for (float& element : std::span(share.as<float>(), share.cols)) element /= document.length;
    for (int64_t row = document.rows.begin; row < document.rows.end; ++row)
      copy_matrix(share, call.input_gradient.row_range({row, row + 1}));
  });
}

void run(ThreadPool& pool, const kernel::ValueLoss& call) {
  const double scale = call.scale * (call.loss_scale != nullptr ? *call.loss_scale : 1);
  std::vector<double> losses(call.scores.rows);
  for_each_row_block(pool, call.scores.rows, call.scores.cols, [&](Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const View scores = widened_row(call.scores, row);
      const double weight =
          (call.weights.present() ? *call.weights.row<float>(row) : 1.0) / static_cast<double>(scores.cols);
      losses[row] = weight * differentiate_scores(call.criterion, std::span(scores.as<float>(), scores.cols),
                                                  call.values.row<float>(row), weight * scale);
      if (call.gradient.present()) copy_matrix(scores, call.gradient.row_range({row, row + 1}));
    }
  });
  if (call.loss.present()) *call.loss.as<double>() += std::accumulate(losses.begin(), losses.end(), 0.0);
}

void run(ThreadPool& /*pool*/, const kernel::TallyValues& call) {
  const bool has_labels = call.criterion == kernel::ValueCriterion::sigmoid_cross_entropy;
  for (int64_t row = 0; row < call.scores.rows; ++row) {
    const float* scores = widened_row(call.scores, row).as<float>();
    bool is_exact = has_labels;
    for (int64_t col = 0; col < call.scores.cols; ++col) {
      const auto add_terms = [&](std::initializer_list<double> terms) {
        int64_t sum = 0;
        for (const double term : terms) call.sums.row<double>(sum++)[col] += term;
      };
      const double x = scores[col];
      const double y = call.values.row<float>(row)[col];
      if (has_labels) {
        const double labelled = y >= 0.5 ? 1 : 0;
        const double predicted = x > 0 ? 1 : 0;
        add_terms({labelled, predicted, labelled * predicted});
        is_exact = is_exact && labelled == predicted;
      } else {
        add_terms({x, y, x * x, y * y, x * y, (x - y) * (x - y), std::abs(x - y)});
      }
    }
    call.targets.as<double>()[0] += 1;
    call.targets.as<double>()[1] += is_exact ? 1 : 0;
  }
}

}  // namespace troupe::cpu
