#include <cmath>

#include "tests/kernels/reference.hpp"

namespace troupe::test::reference {

namespace {

double counted_logit(double logit, double cap) { return cap == 0 ? logit : cap * std::tanh(logit / cap); }

}  // namespace

void run(const kernel::LogitStatistics& call) {
  for (int64_t target = 0; target < call.logits.rows; ++target) {
    const double* logits = call.logits.row<double>(target);
    const double largest = counted_logit(*std::max_element(logits, logits + call.logits.cols), call.cap);
    const int64_t label = checked_index_at(call.labels, target, call.check);
    double sum = 0;
    double label_logit = 0;
    double weighted_sum = 0;
    double logit_sum = 0;
    for (int64_t i = 0; i < call.logits.cols; ++i) {
      const double logit = counted_logit(logits[i], call.cap);
      sum += std::exp(logit - largest);
      if (!std::isinf(logit)) weighted_sum += std::exp(logit - largest) * (logit - largest);
      logit_sum += logit;
      if (call.first_id + i == label) label_logit = logit;
    }
    at(call.statistics, target, 0) = largest;
    at(call.statistics, target, 1) = sum;
    at(call.statistics, target, 2) = label_logit;
    if (!call.moments.present()) continue;
    at(call.moments, target, 0) = weighted_sum;
    at(call.moments, target, 1) = logit_sum;
  }
}

void run(const kernel::CrossEntropy& call) {
  const int64_t targets = call.logits.rows;
  const double scale = call.scale * (call.loss_scale != nullptr ? *call.loss_scale : 1);
  for (int64_t target = 0; target < targets; ++target) {
    double sum = 0;
    double label_logit = 0;
    for (int64_t row = target; row < call.statistics.rows; row += targets) {
      sum += at(call.statistics, row, 1) * std::exp(at(call.statistics, row, 0));
      label_logit += at(call.statistics, row, 2);
    }
    const double weight = call.weights.present() ? at(call.weights, target, 0) : 1;
    if (call.loss.present()) at(call.loss, 0) += weight * (std::log(sum) - label_logit);
    if (!call.differentiate) continue;
    for (int64_t i = 0; i < call.logits.cols; ++i) {
      const double one_hot = call.first_id + i == index_at(call.labels, target) ? 1 : 0;
      double& logit = at(call.logits, target, i);
      const double slope = call.cap == 0 ? 1 : std::pow(std::cosh(logit / call.cap), -2);
      logit = (std::exp(counted_logit(logit, call.cap)) / sum - one_hot) * slope * scale * weight;
    }
  }
}

void run(const kernel::CountPredictions& call) {
  const auto less = [](double a, double b) { return std::isnan(a) ? !std::isnan(b) : a < b; };
  for (int64_t target = 0; target < call.logits.rows; ++target) {
    const double* logits = call.logits.row<double>(target);
    const int64_t prediction = std::max_element(logits, logits + call.logits.cols, less) - logits;
    const int64_t label = index_at(call.labels, target);
    for (int64_t i = 0; i < call.logits.cols; ++i) {
      at(call.counts, 0, i) += i == label ? 1 : 0;
      at(call.counts, 1, i) += i == prediction ? 1 : 0;
      at(call.counts, 2, i) += i == label && i == prediction ? 1 : 0;
    }
  }
}

}  // namespace troupe::test::reference
