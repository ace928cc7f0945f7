// The formulas of kernels/objectives.hpp, for one target, document or pair. Every back end runs this one
// copy, on the host or on a device.
#pragma once

#include <cmath>

#include "kernels/host_device.hpp"
#include "kernels/objectives.hpp"

namespace troupe::kernel {

TROUPE_HOST_DEVICE inline void score_target(const TargetScores& call, int64_t target) {
  const int64_t targets = call.scores.rows;
  double largest = *call.statistics.row<float>(target);
  for (int64_t row = target + targets; row < call.statistics.rows; row += targets)
    largest = std::fmax(largest, double{*call.statistics.row<float>(row)});
  double sum = 0;
  double weighted_sum = 0;
  double label_logit = 0;
  double logit_sum = 0;
  for (int64_t row = target; row < call.statistics.rows; row += targets) {
    const float* statistics = call.statistics.row<float>(row);
    const float* moments = call.moments.row<float>(row);
    const double shift = statistics[0] - largest;
    const double factor = std::exp(shift);
    sum += factor * statistics[1];
    weighted_sum += factor * (moments[0] + shift * statistics[1]);
    label_logit += statistics[2];
    logit_sum += moments[1];
  }
  const double log_sum = std::log(sum);
  float* scores = call.scores.row<float>(target);
  scores[score_log_probability] = static_cast<float>(label_logit - largest - log_sum);
  scores[score_entropy] = static_cast<float>(log_sum - weighted_sum / sum);
  scores[score_mean_logit] = static_cast<float>(logit_sum / static_cast<double>(call.ids));
  scores[score_is_likeliest] = label_logit >= largest ? 1 : 0;
}

// The rows of `values` that belong to a document. The end may lie before the beginning.
TROUPE_HOST_DEVICE inline Range rows_of_document(const SumTargets& call, int64_t document) {
  const int64_t begin = *call.offsets.row<int32_t>(document) - call.first_target;
  const int64_t end = *call.offsets.row<int32_t>(document + 1) - call.first_target;
  return {begin > 0 ? begin : 0, end < call.values.rows ? end : call.values.rows};
}

// A number with its derivatives by two inputs: the sums of a pair's sides. A single document is a first.
struct Sloped {
  double value = 0;
  double by_first = 0;
  double by_second = 0;

  TROUPE_HOST_DEVICE Sloped operator+(const Sloped& other) const {
    return {value + other.value, by_first + other.by_first, by_second + other.by_second};
  }
  TROUPE_HOST_DEVICE Sloped operator-(const Sloped& other) const { return *this + other * -1; }
  TROUPE_HOST_DEVICE Sloped operator-(double constant) const {
    return {value - constant, by_first, by_second};
  }
  TROUPE_HOST_DEVICE Sloped operator*(double factor) const { return through(value * factor, factor); }

  // A function of this number, from the function's value and slope here.
  TROUPE_HOST_DEVICE Sloped through(double result, double slope) const {
    return {result, slope * by_first, slope * by_second};
  }

  TROUPE_HOST_DEVICE Sloped squared() const { return through(value * value, 2 * value); }

  // max(0, 1 - x), which is flat at its kink.
  TROUPE_HOST_DEVICE Sloped hinge() const { return value >= 1 ? Sloped{} : through(1 - value, -1); }

  // 1 - sigmoid(x). Here and below nothing overflows or cancels.
  TROUPE_HOST_DEVICE Sloped miss() const {
    const double odds = std::exp(-std::fabs(value));
    const double upper = 1 / (1 + odds);
    return through(value < 0 ? upper : odds * upper, -odds * upper * upper);
  }

  // -log sigmoid(x)
  TROUPE_HOST_DEVICE Sloped surprise() const {
    return through(std::fmax(-value, 0.0) + std::log1p(std::exp(-std::fabs(value))), -miss().value);
  }
};

// One document as a preference loss sees it.
struct RatedDocument {
  TROUPE_HOST_DEVICE RatedDocument(const PreferenceLoss& call, int64_t row, bool is_first)
      : facts(*reinterpret_cast<const DocumentFacts*>(call.facts.row<float>(row))),
        sum{static_cast<float>(*call.sums.row<double>(row)), is_first ? 1.0 : 0.0, is_first ? 0.0 : 1.0} {}

  TROUPE_HOST_DEVICE Sloped gain() const { return sum - facts.reference; }
  TROUPE_HOST_DEVICE Sloped mean_gain() const { return gain() * (1 / std::fmax(double{facts.targets}, 1.0)); }

  TROUPE_HOST_DEVICE Sloped prospect_loss(double beta, double baseline, bool desirable) const {
    return ((gain() - baseline) * (desirable ? beta : -beta)).miss();
  }

  DocumentFacts facts;
  Sloped sum;
};

// A loss on single documents reads only `chosen`.
TROUPE_HOST_DEVICE inline Sloped preference_loss(Preference kind, const PreferenceRule& rule,
                                                 const RatedDocument& chosen, const RatedDocument& rejected) {
  const double beta = rule.beta;
  const double smoothing = rule.label_smoothing;
  const Sloped lead = (chosen.gain() - rejected.gain()) * beta;
  const Sloped mean_lead = chosen.mean_gain() - rejected.mean_gain();
  const bool desirable = chosen.facts.desirable != 0;
  switch (kind) {
    case Preference::sigmoid: return lead.surprise();
    case Preference::robust:
      return (lead.surprise() * (1 - smoothing) - (lead * -1).surprise() * smoothing) *
             (1 / (1 - 2 * smoothing));
    case Preference::hinge: return lead.hinge();
    case Preference::ipo: return (mean_lead - 1 / (2 * beta)).squared();
    case Preference::sigmoid_norm: return (mean_lead * beta).surprise();
    case Preference::sft: return chosen.sum * -1;
    case Preference::apo_zero:
      return chosen.prospect_loss(beta, 0, true) + rejected.prospect_loss(beta, 0, false);
    case Preference::apo_down: return chosen.prospect_loss(beta, 0, false) + lead.miss();
    case Preference::bradley_terry:
      return (chosen.sum - rejected.sum - chosen.facts.margin).surprise() +
             (chosen.sum + rejected.sum).squared() * rule.centring;
    case Preference::kto_pair:
      return (chosen.prospect_loss(beta, chosen.facts.baseline, true) +
              rejected.prospect_loss(beta, rejected.facts.baseline, false)) *
             0.5;
    case Preference::kto: return chosen.prospect_loss(beta, chosen.facts.baseline, desirable);
    case Preference::apo_zero_unpaired: return chosen.prospect_loss(beta, 0, desirable);
  }
  return {};
}

// The pairs, or the single documents.
TROUPE_HOST_DEVICE inline int64_t examples_in(const PreferenceLoss& call) {
  return call.rule.takes_pairs() ? call.sums.rows / 2 : call.sums.rows;
}

TROUPE_HOST_DEVICE inline void rate_example(const PreferenceLoss& call, int64_t example) {
  const bool is_pair = call.rule.takes_pairs();
  const int64_t row = is_pair ? 2 * example : example;
  const RatedDocument chosen(call, row, true);
  const RatedDocument rejected(call, is_pair ? row + 1 : row, false);
  Sloped loss;
  for (size_t index = 0; index < preference_count; ++index) {
    const auto kind = static_cast<Preference>(index);
    const double weight =
        call.rule.weight_of(kind) * (kind == Preference::sft ? chosen.facts.token_share : chosen.facts.share);
    if (weight != 0) loss = loss + preference_loss(kind, call.rule, chosen, rejected) * weight;
  }
  const double scale = call.scale * (call.loss_scale != nullptr ? *call.loss_scale : 1);
  if (call.losses.present()) *call.losses.row<double>(row) += loss.value;
  *call.slopes.row<float>(row) = static_cast<float>(scale * loss.by_first);
  if (is_pair) *call.slopes.row<float>(row + 1) = static_cast<float>(scale * loss.by_second);
}

TROUPE_HOST_DEVICE inline void rate_token(const PolicyLoss& call, int64_t target) {
  const float* scores = call.scores.row<float>(target);
  const auto& facts = *reinterpret_cast<const TokenFacts*>(call.facts.row<float>(target));
  const double present = scores[score_log_probability];
  const double ratio = facts.old == TokenFacts::on_policy ? 1 : std::exp(present - facts.old);
  const double highest = 1 + double{call.epsilon_high};
  const double lowest = std::fmin(1 - double{call.epsilon_low}, highest);  // As torch.clamp.
  const bool is_low = ratio < lowest && facts.advantage < 0;
  const bool is_high = ratio > highest && facts.advantage > 0;
  double term = -facts.advantage * (is_low ? lowest : is_high ? highest : ratio);
  double slope = is_low || is_high ? 0 : term;
  if (call.clips_weight) {
    slope = -facts.advantage * (ratio < lowest ? lowest : ratio > highest ? highest : ratio);
    term = slope * present;
  }

  double divergence = 0;
  if (call.reference.present()) {
    const double gap = *call.reference.row<float>(target) - present;
    const double excess = std::expm1(gap);
    divergence = (excess - gap) * (call.corrects_bias ? ratio : 1);
    if (call.beta != 0) {
      term += call.beta * divergence;
      slope -= call.beta * (call.corrects_bias ? gap * ratio : excess);
    }
  }

  float* terms = call.terms.row<float>(target);
  terms[term_loss] = facts.share == 0 ? 0 : static_cast<float>(facts.share * term);
  terms[term_entropy] = scores[score_entropy];
  terms[term_divergence] = static_cast<float>(divergence);
  terms[term_clipped_low] = is_low ? 1 : 0;
  terms[term_clipped_high] = is_high ? 1 : 0;
  *call.weights.row<float>(target) = facts.share == 0 ? 0 : static_cast<float>(-facts.share * slope);
}

}  // namespace troupe::kernel
