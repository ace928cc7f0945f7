#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "tests/kernels/reference.hpp"

namespace troupe::test::reference {
namespace {

std::vector<int64_t> chosen_experts(const kernel::Routing& routing, int64_t token) {
  std::vector<int64_t> experts(routing.logits.cols);
  std::iota(experts.begin(), experts.end(), 0);
  std::ranges::stable_sort(experts, std::greater(), [&](int64_t expert) {
    const double logit = at(routing.logits, token, expert);
    return std::pair(std::isnan(logit), std::isnan(logit) ? 0 : logit);
  });
  experts.resize(routing.choices);
  return experts;
}

// A softmax over all experts, or over the chosen ones with zero for the others.
std::vector<double> router_softmax(const kernel::Routing& routing, int64_t token, bool only_chosen) {
  const std::vector<int64_t> experts =
      chosen_experts({routing.logits, only_chosen ? routing.choices : routing.logits.cols}, token);
  const auto power = [&](int64_t expert) {
    return std::exp(at(routing.logits, token, expert) - at(routing.logits, token, experts.front()));
  };
  double sum = 0;
  for (const int64_t expert : experts) sum += power(expert);
  std::vector<double> probabilities(routing.logits.cols);
  for (const int64_t expert : experts) probabilities[expert] = power(expert) / sum;
  return probabilities;
}

// Adds the derivative of Σ slopes · probabilities by the logits.
void add_softmax_derivative(const std::vector<double>& probabilities, const std::vector<double>& slopes,
                            double* gradient) {
  const double mean = std::inner_product(slopes.begin(), slopes.end(), probabilities.begin(), 0.0);
  for (size_t expert = 0; expert < slopes.size(); ++expert)
    gradient[expert] += probabilities[expert] * (slopes[expert] - mean);
}

// Calls `visit` with an expert and a slot. Without room for a slot, the offsets mean nothing.
template <class Visitor>
void for_each_slot(const View& offsets, int64_t room, Visitor visit) {
  for (int64_t expert = 0; room > 0 && expert + 1 < offsets.rows; ++expert)
    for (int64_t slot = index_at(offsets, expert); slot < index_at(offsets, expert + 1); ++slot)
      visit(expert, slot);
}

const double* slot_row(const kernel::SlotRows& source, int64_t slot) {
  return source.matrix.row<double>(source.rows.present() ? index_at(source.rows, slot) : slot);
}

// One element of an expert's activation, its two columns, and its slopes by them.
struct GatedElement {
  int64_t gate_col;
  int64_t up_col;
  double value;
  double by_gate;
  double by_up;
};

GatedElement gated_element(const kernel::ExpertGate& call, int64_t slot, int64_t col) {
  const bool clamps = call.function == kernel::ExpertFunction::clamped;
  const int64_t gate_col = clamps ? 2 * col : col;
  const int64_t up_col = clamps ? 2 * col + 1 : call.gate_up.cols / 2 + col;
  const double gate = at(call.gate_up, slot, gate_col);
  const double up = at(call.gate_up, slot, up_col);
  const bool gate_is_cut = clamps && gate > 7;
  const bool up_is_cut = clamps && std::abs(up) > 7;
  const double g = gate_is_cut ? 7 : gate;
  const double u = (up_is_cut ? std::copysign(7, up) : up) + (clamps ? 1 : 0);
  // Each function is g · sigmoid(linear · g + cubic · g³).
  const bool is_gelu = call.function == kernel::ExpertFunction::gelu_tanh;
  const double linear = is_gelu ? std::sqrt(8 / std::numbers::pi) : clamps ? 1.702 : 1;
  const double cubic = is_gelu ? 0.044715 * linear : 0;
  const double opening = 1 / (1 + std::exp(-linear * g - cubic * g * g * g));
  const double slope = opening + g * opening * (1 - opening) * (linear + 3 * cubic * g * g);
  return {gate_col, up_col, g * opening * u, gate_is_cut ? 0 : slope * u, up_is_cut ? 0 : g * opening};
}

}  // namespace

void run(const kernel::Route& call) {
  for (int64_t token = 0; token < call.weights.rows; ++token) {
    const std::vector<double> probabilities = router_softmax(call.routing, token, call.renormalises);
    std::fill_n(call.weights.row<double>(token), call.weights.cols, 0);
    for (const int64_t expert : chosen_experts(call.routing, token))
      at(call.weights, token, expert) = probabilities[expert];
  }
}

void run(const kernel::RouteBackward& call) {
  const int64_t experts = call.routing.logits.cols;
  double total = 0;
  for (int64_t expert = 0; expert < call.counts.cols; ++expert) total += at(call.counts, 0, expert);
  const double scale = call.balance_scale * (call.loss_scale != nullptr ? *call.loss_scale : 1);
  for (int64_t token = 0; token < call.routing.logits.rows; ++token) {
    auto* gradient = call.logit_gradient.row<double>(token);
    std::fill_n(gradient, experts, 0);
    std::vector<double> slopes(experts);
    for (const int64_t expert : chosen_experts(call.routing, token))
      slopes[expert] = at(call.weight_gradient, token, expert);
    add_softmax_derivative(router_softmax(call.routing, token, call.renormalises), slopes, gradient);
    if (total == 0) continue;
    for (int64_t expert = 0; expert < experts; ++expert)
      slopes[expert] = scale * at(call.counts, 0, expert) / total;
    add_softmax_derivative(router_softmax(call.routing, token, false), slopes, gradient);
  }
}

void run(const kernel::TallyRoutes& call) {
  for (int64_t token = 0; token < call.routing.logits.rows; ++token) {
    for (const int64_t expert : chosen_experts(call.routing, token))
      if (call.counts.present()) ++at(call.counts, 0, expert);
    const std::vector<double> probabilities = router_softmax(call.routing, token, false);
    for (int64_t expert = 0; expert < call.probabilities.cols; ++expert)
      at(call.probabilities, 0, expert) += probabilities[expert];
  }
}

void run(const kernel::SortRoutes& call) {
  const int64_t tokens = call.weights.rows;
  if (tokens == 0) return;
  for (int64_t token = 0; token < tokens; ++token)
    std::fill_n(call.places.row<int32_t>(token), call.places.cols, -1);
  std::vector<int64_t> given(tokens);
  int32_t slot = 0;
  for (int64_t expert = 0; expert < call.weights.cols; ++expert) {
    *call.offsets.row<int32_t>(expert) = slot;
    for (int32_t token = 0; token < tokens; ++token) {
      if (at(call.weights, token, expert) == 0 || given[token] == call.places.cols) continue;
      *call.tokens.row<int32_t>(slot) = token;
      call.places.row<int32_t>(token)[given[token]++] = slot++;
    }
  }
  *call.offsets.row<int32_t>(call.weights.cols) = slot;
}

void run(const kernel::GroupedMatmul& call) {
  const int64_t depth = call.input.matrix.cols;
  const int64_t width = call.output.cols;
  for_each_slot(call.offsets, call.output.rows, [&](int64_t expert, int64_t slot) {
    const double* input = slot_row(call.input, slot);
    for (int64_t j = 0; j < width; ++j) {
      double sum = 0;
      for (int64_t k = 0; k < depth; ++k)
        sum += input[k] * (call.transposed ? at(call.weights, expert * width + j, k)
                                           : at(call.weights, expert * depth + k, j));
      double& output = at(call.output, slot, j);
      output = call.scale * sum + (call.accumulate       ? output
                                   : call.bias.present() ? at(call.bias, expert, j)
                                                         : 0);
    }
  });
}

void run(const kernel::GroupedWeightGradient& call) {
  for (int64_t row = 0; !call.accumulate && row < call.gradient.rows; ++row)
    std::fill_n(call.gradient.row<double>(row), call.gradient.cols, 0);
  const int64_t height = call.a.matrix.cols;
  for_each_slot(call.offsets, call.slots, [&](int64_t expert, int64_t slot) {
    const double* a = slot_row(call.a, slot);
    const double* b = slot_row(call.b, slot);
    for (int64_t i = 0; i < height; ++i)
      for (int64_t j = 0; j < call.gradient.cols; ++j)
        at(call.gradient, expert * height + i, j) += a[i] * b[j];
  });
}

void run(const kernel::GroupedColumnSum& call) {
  for_each_slot(call.offsets, call.input.rows, [&](int64_t expert, int64_t slot) {
    for (int64_t j = 0; j < call.input.cols; ++j) at(call.sums, expert, j) += at(call.input, slot, j);
  });
}

void run(const kernel::ExpertGate& call) {
  for_each_slot(call.offsets, call.gate_up.rows, [&](int64_t expert, int64_t slot) {
    const double weight = at(call.weights, index_at(call.tokens, slot), expert);
    for (int64_t j = 0; j < call.output.cols; ++j)
      at(call.output, slot, j) = gated_element(call, slot, j).value * weight;
  });
}

void run(const kernel::ExpertGateBackward& call) {
  const kernel::ExpertGate& forward = call.forward;
  for_each_slot(forward.offsets, forward.gate_up.size(), [&](int64_t expert, int64_t slot) {
    const int64_t token = index_at(forward.tokens, slot);
    const double weight = at(forward.weights, token, expert);
    double dot = 0;
    for (int64_t j = 0; j < call.output_gradient.cols; ++j) {
      const GatedElement element = gated_element(forward, slot, j);
      const double incoming = at(call.output_gradient, slot, j);
      at(call.gate_up_gradient, slot, element.gate_col) = incoming * weight * element.by_gate;
      at(call.gate_up_gradient, slot, element.up_col) = incoming * weight * element.by_up;
      dot += incoming * element.value;
    }
    at(call.weight_gradient, token, expert) = dot;
  });
}

void run(const kernel::SumSlots& call) {
  for (int64_t token = 0; token < call.output.rows; ++token) {
    for (int64_t j = 0; j < call.output.cols; ++j) {
      double sum = 0;
      for (const int32_t slot : std::span(call.places.row<int32_t>(token), call.places.cols))
        if (slot >= 0) sum += at(call.input, slot, j);
      at(call.output, token, j) = sum;
    }
  }
}

}  // namespace troupe::test::reference
