#include <cmath>
#include <functional>
#include <numeric>
#include <vector>

#include "tests/kernels/reference.hpp"

namespace troupe::test::reference {

namespace {

// One head of one token, with its softmax.
struct Query {
  int64_t token = 0;
  int64_t head = 0;
  int64_t col = 0;
  int64_t key_col = 0;
  Range keys;
  std::vector<double> weights;
  std::vector<double> factors;  // Dropout's.
  std::vector<double> slopes;   // Of the scores by the dot products.
  double log_sum = 0;
  double sink_weight = 0;
};

double dot(const double* a, const double* b, int64_t size) { return std::inner_product(a, a + size, b, 0.0); }

void add_scaled(double factor, const double* from, double* to, int64_t size) {
  for (int64_t i = 0; i < size; ++i) to[i] += factor * from[i];
}

void clear(const View& view) {
  for (int64_t row = 0; row < view.rows; ++row) std::fill_n(view.row<double>(row), view.cols, 0.0);
}

Range document_of(const kernel::Attention& call, int64_t token) {
  int64_t document = 0;
  while (index_at(call.pattern.offsets, document + 1) <= token) ++document;
  return {index_at(call.pattern.offsets, document), index_at(call.pattern.offsets, document + 1)};
}

Range keys_seen(const kernel::Attention& call, int64_t token) {
  Range keys = document_of(call, token);
  if (call.pattern.causal) keys.end = token + 1;
  while (call.pattern.window != 0 && token - keys.begin >= call.pattern.window) ++keys.begin;
  while (call.pattern.window != 0 && keys.end - 1 - token >= call.pattern.window) --keys.end;
  return keys;
}

// Leaves the scores in the weights.
void score_keys(const kernel::Attention& call, Query& query) {
  const int64_t size = call.pattern.head_size;
  const double scale = call.pattern.scale != 0 ? call.pattern.scale : 1 / std::sqrt(size);
  const double cap = call.pattern.cap;
  for (int64_t key = query.keys.begin; key < query.keys.end; ++key) {
    const double score =
        scale * dot(&at(call.query, query.token, query.col), &at(call.key, key, query.key_col), size);
    query.weights.push_back(cap != 0 ? cap * std::tanh(score / cap) : score);
    query.slopes.push_back(cap != 0 ? scale / std::pow(std::cosh(score / cap), 2) : scale);
  }
}

void for_each_query(const kernel::Attention& call, const std::function<void(const Query&)>& visit) {
  const int64_t size = call.pattern.head_size;
  for (int64_t token = 0; token < call.query.rows; ++token) {
    for (int64_t head = 0; head < call.query.cols / size; ++head) {
      const int64_t key_head = (head + call.pattern.group_offset) / call.pattern.group_size;
      Query query{token, head, head * size, key_head * size, keys_seen(call, token)};
      score_keys(call, query);
      if (call.sinks.present()) query.weights.push_back(at(call.sinks, 0, head));
      const double largest = *std::max_element(query.weights.begin(), query.weights.end());
      double sum = 0;
      for (const double score : query.weights) sum += std::exp(score - largest);
      query.log_sum = largest + std::log(sum);
      for (double& weight : query.weights) weight = std::exp(weight - query.log_sum);
      if (call.sinks.present()) {
        query.sink_weight = query.weights.back();
        query.weights.pop_back();
      }
      const Range positions = query.keys.shifted(-document_of(call, token).begin);
      for (int64_t position = positions.begin; position < positions.end; ++position)
        query.factors.push_back(
            dropout_factor(call.pattern.noise, token, call.pattern.first_head + head, position));
      visit(query);
    }
  }
}

}  // namespace

void run(const kernel::Attention& call) {
  clear(call.output);
  for_each_query(call, [&](const Query& query) {
    at(call.log_sum, query.token, query.head) = query.log_sum;
    for (int64_t i = 0; i < query.keys.size(); ++i) {
      add_scaled(query.weights[i] * query.factors[i], &at(call.value, query.keys.begin + i, query.key_col),
                 &at(call.output, query.token, query.col), call.pattern.head_size);
    }
  });
}

void run(const kernel::AttentionBackward& call) {
  const kernel::Attention& forward = call.forward;
  const int64_t size = forward.pattern.head_size;
  for (const View& gradient : {call.query_gradient, call.key_gradient, call.value_gradient}) clear(gradient);
  for_each_query(forward, [&](const Query& query) {
    const double* incoming = &at(call.output_gradient, query.token, query.col);
    std::vector<double> weight_gradients;
    for (int64_t key = query.keys.begin; key < query.keys.end; ++key)
      weight_gradients.push_back(query.factors[key - query.keys.begin] *
                                 dot(incoming, &at(forward.value, key, query.key_col), size));
    const double mean = dot(query.weights.data(), weight_gradients.data(), query.keys.size());
    if (call.sink_gradient.present()) at(call.sink_gradient, 0, query.head) -= query.sink_weight * mean;
    for (int64_t i = 0; i < query.keys.size(); ++i) {
      const int64_t key = query.keys.begin + i;
      const double slope = query.weights[i] * (weight_gradients[i] - mean) * query.slopes[i];
      add_scaled(query.weights[i] * query.factors[i], incoming, &at(call.value_gradient, key, query.key_col),
                 size);
      add_scaled(slope, &at(forward.query, query.token, query.col),
                 &at(call.key_gradient, key, query.key_col), size);
      add_scaled(slope, &at(forward.key, key, query.key_col),
                 &at(call.query_gradient, query.token, query.col), size);
    }
  });
}

}  // namespace troupe::test::reference
