// Only the losses' values are written out here. Their derivatives are complex steps: the imaginary part of
// f(x + ih) is h · f'(x), with no difference to cancel. A comparison reads the real part.
#include <cmath>
#include <complex>

#include "tests/kernels/reference.hpp"

namespace troupe::test::reference {

namespace {

using Complex = std::complex<double>;
using kernel::Preference;

constexpr double complex_step = 1e-30;

Complex sigmoid_of(Complex x) {
  return x.real() < 0 ? std::exp(x) / (1.0 + std::exp(x)) : 1.0 / (1.0 + std::exp(-x));
}

Complex minus_log_sigmoid(Complex x) {
  return x.real() < 0 ? std::log(1.0 + std::exp(x)) - x : std::log(1.0 + std::exp(-x));
}

// The columns of kernel::DocumentFacts.
struct Facts {
  double reference;
  double targets;
  double share;
  double token_share;
  double margin;
  double baseline;
  double desirable;
};

Facts facts_in(const View& view, int64_t row) {
  const double* facts = view.row<double>(row);
  return {facts[0], facts[1], facts[2], facts[3], facts[4], facts[5], facts[6]};
}

Complex example_loss(const kernel::PreferenceRule& rule, Complex a, Complex b, const Facts& first,
                     const Facts& second) {
  const double beta = rule.beta;
  const double e = rule.label_smoothing;
  const Complex c = a - first.reference;
  const Complex r = b - second.reference;
  const Complex d = beta * (c - r);
  const Complex of_means = c / std::max(first.targets, 1.0) - r / std::max(second.targets, 1.0);
  const auto kto = [&](double baseline) {
    return 1.0 - sigmoid_of(beta * (first.desirable != 0 ? c - baseline : baseline - c));
  };
  Complex sum;
  const auto add = [&](Preference kind, Complex loss) {
    const double share = kind == Preference::sft ? first.token_share : first.share;
    if (rule.weight_of(kind) != 0 && share != 0) sum += rule.weight_of(kind) * share * loss;
  };
  add(Preference::sigmoid, minus_log_sigmoid(d));
  add(Preference::robust, ((1 - e) * minus_log_sigmoid(d) - e * minus_log_sigmoid(-d)) / (1 - 2 * e));
  add(Preference::hinge, d.real() >= 1 ? Complex() : 1.0 - d);
  add(Preference::ipo, (of_means - 0.5 / beta) * (of_means - 0.5 / beta));
  add(Preference::sigmoid_norm, minus_log_sigmoid(beta * of_means));
  add(Preference::sft, -a);
  add(Preference::apo_zero, 1.0 - sigmoid_of(beta * c) + sigmoid_of(beta * r));
  add(Preference::apo_down, sigmoid_of(beta * c) + 1.0 - sigmoid_of(d));
  add(Preference::bradley_terry, minus_log_sigmoid(a - b - first.margin) + rule.centring * (a + b) * (a + b));
  add(Preference::kto_pair,
      (2.0 - sigmoid_of(beta * (c - first.baseline)) - sigmoid_of(beta * (second.baseline - r))) / 2.0);
  add(Preference::kto, kto(first.baseline));
  add(Preference::apo_zero_unpaired, kto(0));
  return sum;
}

}  // namespace

void run(const kernel::TargetScores& call) {
  const int64_t targets = call.scores.rows;
  for (int64_t target = 0; target < targets; ++target) {
    double largest = -HUGE_VAL;
    double sum = 0;
    double expected_logit = 0;
    double label_logit = 0;
    double logit_sum = 0;
    for (int64_t row = target; row < call.statistics.rows; row += targets) {
      const double own = at(call.statistics, row, 0);
      largest = std::max(largest, own);
      sum += std::exp(own) * at(call.statistics, row, 1);
      expected_logit += std::exp(own) * (at(call.moments, row, 0) + own * at(call.statistics, row, 1));
      label_logit += at(call.statistics, row, 2);
      logit_sum += at(call.moments, row, 1);
    }
    at(call.scores, target, kernel::score_log_probability) = label_logit - std::log(sum);
    at(call.scores, target, kernel::score_entropy) = std::log(sum) - expected_logit / sum;
    at(call.scores, target, kernel::score_mean_logit) = logit_sum / static_cast<double>(call.ids);
    at(call.scores, target, kernel::score_is_likeliest) = label_logit == largest ? 1 : 0;
  }
}

void run(const kernel::SumTargets& call) {
  for (int64_t document = 0; document < call.sums.rows; ++document) {
    const Range own{index_at(call.offsets, document), index_at(call.offsets, document + 1)};
    for (int64_t row = 0; row < call.values.rows; ++row)
      for (int64_t col = 0; col < call.values.cols && own.contains(call.first_target + row); ++col)
        at(call.sums, document, col) += at(call.values, row, col);
  }
}

void run(const kernel::PreferenceLoss& call) {
  const double scale = call.scale * (call.loss_scale != nullptr ? *call.loss_scale : 1);
  const int64_t sides = call.rule.takes_pairs() ? 2 : 1;
  for (int64_t row = 0; row < call.sums.rows; ++row) {
    const int64_t first = row - row % sides;
    const int64_t second = first + sides - 1;
    const auto sum = [&](int64_t of) {
      return Complex(static_cast<float>(at(call.sums, of)), of == row ? complex_step : 0);
    };
    const Complex loss = example_loss(call.rule, sum(first), sum(second), facts_in(call.facts, first),
                                      facts_in(call.facts, second));
    if (row == first && call.losses.present()) at(call.losses, row) += loss.real();
    at(call.slopes, row) = scale * loss.imag() / complex_step;
  }
}

void run(const kernel::PolicyLoss& call) {
  const double highest = 1.0 + call.epsilon_high;
  const double lowest = std::min(1.0 - call.epsilon_low, highest);
  for (int64_t target = 0; target < call.scores.rows; ++target) {
    const Complex p(at(call.scores, target, kernel::score_log_probability), complex_step);
    const double old = at(call.facts, target, 0);
    const double advantage = at(call.facts, target, 1);
    const double share = at(call.facts, target, 2);
    const Complex ratio = std::exp(p - (old == kernel::TokenFacts::on_policy ? p.real() : old));
    const Complex clipped = ratio.real() < lowest ? lowest : ratio.real() > highest ? highest : ratio;
    const bool takes_clipped = clipped.real() * advantage < ratio.real() * advantage;
    const Complex q = call.reference.present() ? at(call.reference, target) - p : Complex();
    const Complex divergence =
        call.reference.present() ? (std::exp(q) - q - 1.0) * (call.corrects_bias ? ratio : 1.0) : Complex();
    const Complex gain = call.clips_weight ? clipped.real() * p : takes_clipped ? clipped : ratio;
    const Complex term = -gain * advantage + double{call.beta} * divergence;
    const Complex loss = share == 0 ? Complex() : share * term;
    at(call.terms, target, kernel::term_loss) = loss.real();
    at(call.terms, target, kernel::term_entropy) = at(call.scores, target, kernel::score_entropy);
    at(call.terms, target, kernel::term_divergence) = divergence.real();
    at(call.terms, target, kernel::term_clipped_low) = takes_clipped && advantage < 0 ? 1 : 0;
    at(call.terms, target, kernel::term_clipped_high) = takes_clipped && advantage > 0 ? 1 : 0;
    at(call.weights, target) = -loss.imag() / complex_step;
  }
}

}  // namespace troupe::test::reference
