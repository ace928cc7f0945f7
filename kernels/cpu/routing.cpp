// Chooses each token's experts, with the derivative of their weights, and sorts the choices by expert.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/routing.cpp"
#include <hwy/foreach_target.h>

#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/staging.hpp"
#include "kernels/cpu/sums.hpp"
#include "kernels/cpu/tasks.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

void take_softmax(const float* logits, int64_t count, float largest, float* probabilities) {
  constexpr float none = -std::numeric_limits<float>::infinity();
  Vector sum = zeros();
  for (int64_t i = 0, left = count; left > 0; i += lanes, left -= lanes) {
    const Vector power = exp(hn::Sub(load_or(none, logits + i, left), splat(largest)));
    sum = hn::Add(sum, power);
    store(power, probabilities + i, left);
  }
  const Vector total = splat(sum_of(sum));
  for (int64_t i = 0, left = count; left > 0; i += lanes, left -= lanes)
    store(hn::Div(load(probabilities + i, left), total), probabilities + i, left);
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(take_softmax);

namespace {

// Choosing among a token's experts takes about as long as moving this many elements for each.
constexpr int64_t choosing_cost = 8;

void read_row(const View& matrix, int64_t row, std::vector<float>& values) {
  copy_matrix(matrix.row_range({row, row + 1}), View::vector(values.data(), DType::f32, matrix.cols));
}

void write_row(std::vector<float>& values, const View& matrix, int64_t row) {
  copy_matrix(View::vector(values.data(), DType::f32, matrix.cols), matrix.row_range({row, row + 1}));
}

// One task's view of the routing, a token at a time.
class Router {
 public:
  explicit Router(const kernel::Routing& routing)
      : matrix_(routing.logits),
        logits_(matrix_.cols),
        probabilities_(matrix_.cols),
        chosen_(routing.choices),
        weights_(routing.choices) {}

  void choose(int64_t token) {
    read_row(matrix_, token, logits_);
    const int64_t choices = std::ssize(chosen_);
    for (int64_t expert = 0; expert < matrix_.cols; ++expert) {
      int64_t place = std::min(expert, choices);
      for (; place > 0 && beats(expert, chosen_[place - 1]); --place)
        if (place < choices) chosen_[place] = chosen_[place - 1];
      if (place < choices) chosen_[place] = expert;
    }
    HWY_DYNAMIC_DISPATCH(take_softmax)(logits_.data(), matrix_.cols, largest(), probabilities_.data());
  }

  // The best first.
  const std::vector<int64_t>& chosen() const { return chosen_; }
  const std::vector<float>& probabilities() const { return probabilities_; }

  // Of the chosen experts, in their order.
  const std::vector<float>& weights(bool renormalises) {
    for (size_t i = 0; i < chosen_.size(); ++i) weights_[i] = probabilities_[chosen_[i]];
    if (!renormalises) return weights_;
    const float sum = std::accumulate(weights_.begin(), weights_.end(), 0.0F);
    for (float& weight : weights_) weight /= sum;
    return weights_;
  }

 private:
  bool beats(int64_t expert, int64_t earlier) const {
    return !(logits_[expert] <= logits_[earlier]) && !std::isnan(logits_[earlier]);
  }
  float largest() const { return logits_[chosen_.front()]; }

  View matrix_;
  std::vector<float> logits_;
  std::vector<float> probabilities_;
  std::vector<int64_t> chosen_;
  std::vector<float> weights_;
};

// The balancing loss's derivative by each expert's probability. It is empty if there is no such loss.
std::vector<float> balance_slopes(const kernel::RouteBackward& call) {
  const std::span counts(call.counts.as<double>(), call.counts.present() ? call.counts.cols : 0);
  const double total = std::accumulate(counts.begin(), counts.end(), 0.0);
  if (total == 0) return {};
  const double scale = call.balance_scale * (call.loss_scale != nullptr ? *call.loss_scale : 1) / total;
  std::vector<float> slopes(counts.size());
  std::ranges::transform(counts, slopes.begin(),
                         [&](double count) { return static_cast<float>(count * scale); });
  return slopes;
}

// A softmax's derivative is probability · (slope - the slopes' mean under the probabilities). Renormalised
// weights are a softmax of the chosen logits alone.
void differentiate_routes(const kernel::RouteBackward& call, const std::vector<float>& balance,
                          Range tokens) {
  Router router(call.routing);
  std::vector<float> incoming(call.routing.logits.cols);
  std::vector<float> outgoing(incoming.size());
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    router.choose(token);
    read_row(call.weight_gradient, token, incoming);
    const std::vector<int64_t>& chosen = router.chosen();
    const std::vector<float>& weights = router.weights(call.renormalises);
    const std::vector<float>& probabilities = router.probabilities();
    float mean = 0;
    for (size_t i = 0; i < chosen.size(); ++i) mean += weights[i] * incoming[chosen[i]];
    for (size_t expert = 0; expert < outgoing.size(); ++expert)
      outgoing[expert] = call.renormalises ? 0 : -probabilities[expert] * mean;
    for (size_t i = 0; i < chosen.size(); ++i)
      outgoing[chosen[i]] = weights[i] * (incoming[chosen[i]] - mean);
    const float balance_mean =
        std::inner_product(balance.begin(), balance.end(), probabilities.begin(), 0.0F);
    for (size_t expert = 0; expert < balance.size(); ++expert)
      outgoing[expert] += probabilities[expert] * (balance[expert] - balance_mean);
    write_row(outgoing, call.logit_gradient, token);
  }
}

// Fills the tokens' places with their experts, and then -1s.
void list_experts(const kernel::SortRoutes& call, Range tokens) {
  std::vector<float> weights(call.weights.cols);
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    read_row(call.weights, token, weights);
    auto* places = call.places.row<int32_t>(token);
    int64_t found = 0;
    for (int32_t expert = 0; expert < call.weights.cols && found < call.places.cols; ++expert)
      if (weights[expert] != 0) places[found++] = expert;
    std::fill(places + found, places + call.places.cols, -1);
  }
}

}  // namespace

void run(ThreadPool& pool, const kernel::Route& call) {
  for_each_row_block(pool, call.weights.rows, call.weights.cols * choosing_cost, [&](Range tokens) {
    Router router(call.routing);
    std::vector<float> row(call.weights.cols);
    for (int64_t token = tokens.begin; token < tokens.end; ++token) {
      router.choose(token);
      const std::vector<float>& weights = router.weights(call.renormalises);
      std::ranges::fill(row, 0.0F);
      for (size_t i = 0; i < weights.size(); ++i) row[router.chosen()[i]] = weights[i];
      write_row(row, call.weights, token);
    }
  });
}

void run(ThreadPool& pool, const kernel::RouteBackward& call) {
  const std::vector<float> balance = balance_slopes(call);
  for_each_row_block(pool, call.routing.logits.rows, call.routing.logits.cols * choosing_cost,
                     [&](Range tokens) { differentiate_routes(call, balance, tokens); });
}

void run(ThreadPool& pool, const kernel::TallyRoutes& call) {
  const int64_t experts = call.routing.logits.cols;
  const Partition blocks = row_blocks(call.routing.logits.rows, experts * choosing_cost);
  // Each block's counts, then its probabilities.
  std::vector<std::vector<double>> partials(blocks.parts);
  for_each_task(pool, blocks.parts, [&](int64_t block) {
    Router router(call.routing);
    std::vector<double>& sums = partials[block];
    sums.resize(2 * experts);
    for (int64_t token = blocks[block].begin; token < blocks[block].end; ++token) {
      router.choose(token);
      for (const int64_t expert : router.chosen()) ++sums[expert];
      for (int64_t expert = 0; expert < experts; ++expert)
        sums[experts + expert] += router.probabilities()[expert];
    }
  });
  for (std::vector<double>& sums : partials) {
    if (call.counts.present()) add_matrix(View::vector(sums.data(), DType::f64, experts), call.counts);
    if (call.probabilities.present())
      add_matrix(View::vector(sums.data() + experts, DType::f64, experts), call.probabilities);
  }
}

// A counting sort. Only its first pass reads every weight, and only that one is shared among threads.
void run(ThreadPool& pool, const kernel::SortRoutes& call) {
  const View& places = call.places;
  for_each_row_block(pool, places.rows, call.weights.cols, [&](Range tokens) { list_experts(call, tokens); });
  const auto for_each_place = [&](const auto& visit) {
    for (int32_t token = 0; token < places.rows; ++token)
      for (int32_t& place : std::span(places.row<int32_t>(token), places.cols))
        if (place >= 0) visit(token, place);
  };
  std::vector<int32_t> next(call.offsets.rows);  // Each expert's first free slot.
  for_each_place([&](int32_t /*token*/, int32_t expert) { ++next[expert + 1]; });
  std::partial_sum(next.begin(), next.end(), next.begin());
  for (int64_t expert = 0; expert < call.offsets.rows; ++expert)
    *call.offsets.row<int32_t>(expert) = next[expert];
  for_each_place([&](int32_t token, int32_t& place) {
    place = next[place]++;
    *call.tokens.row<int32_t>(place) = token;
  });
}

}  // namespace troupe::cpu
#endif
