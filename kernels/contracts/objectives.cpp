// The operands and the work of the kernels in kernels/objectives.hpp.
#include <algorithm>
#include <cmath>

#include "kernels/contracts/contracts.hpp"

namespace troupe::kernel {

bool works(const TargetScores& call) {
  const int64_t targets = call.scores.rows;
  if (targets == 0) return false;
  const int64_t rows = call.statistics.rows;
  TROUPE_ASSERT(rows > 0 && rows % targets == 0 && call.ids > 0);
  TROUPE_ASSERT(is_matrix(call.statistics, rows, logit_statistics_width, DType::f32));
  TROUPE_ASSERT(is_matrix(call.moments, rows, 2, DType::f32));
  TROUPE_ASSERT(is_matrix(call.scores, targets, target_scores_width, DType::f32));
  return true;
}

bool works(const SumTargets& call) {
  if (call.values.size() == 0 || call.sums.rows == 0) return false;
  TROUPE_ASSERT(is_float(call.values) && is_index_list(call.offsets, call.sums.rows + 1));
  TROUPE_ASSERT(is_matrix(call.sums, call.sums.rows, call.values.cols, DType::f64));
  return true;
}

bool works(const PreferenceLoss& call) {
  const int64_t documents = call.sums.rows;
  if (documents == 0) return false;
  const PreferenceRule& rule = call.rule;
  const auto* const first_single = rule.weights.begin() + static_cast<size_t>(Preference::kto);
  TROUPE_ASSERT(rule.takes_pairs() ? documents % 2 == 0
                                   : std::all_of(rule.weights.begin(), first_single,
                                                 [](double weight) { return weight == 0; }));
  TROUPE_ASSERT(rule.weight_of(Preference::robust) == 0 || rule.label_smoothing < 0.5);
  TROUPE_ASSERT(rule.weight_of(Preference::ipo) == 0 || rule.beta != 0);
  TROUPE_ASSERT(is_matrix(call.sums, documents, 1, DType::f64));
  TROUPE_ASSERT(is_matrix(call.facts, documents, document_facts_width, DType::f32));
  TROUPE_ASSERT(!call.losses.present() || is_matrix(call.losses, documents, 1, DType::f64));
  TROUPE_ASSERT(is_matrix(call.slopes, documents, 1, DType::f32));
  return true;
}

bool works(const PolicyLoss& call) {
  const int64_t targets = call.scores.rows;
  if (targets == 0) return false;
  TROUPE_ASSERT(!std::isnan(call.epsilon_low) && !std::isnan(call.epsilon_high));
  TROUPE_ASSERT(is_matrix(call.scores, targets, target_scores_width, DType::f32));
  TROUPE_ASSERT(is_matrix(call.facts, targets, token_facts_width, DType::f32));
  TROUPE_ASSERT(!call.reference.present() || is_matrix(call.reference, targets, 1, DType::f32));
  TROUPE_ASSERT(is_matrix(call.terms, targets, policy_terms_width, DType::f32));
  TROUPE_ASSERT(is_matrix(call.weights, targets, 1, DType::f32));
  return true;
}

WorkSize size_of(const TargetScores& call) { return moving(call.scores, call.statistics, call.moments); }

WorkSize size_of(const SumTargets& call) { return moving(call.values, call.sums, call.sums); }

WorkSize size_of(const PreferenceLoss& call) {
  return moving(call.sums, call.facts, call.losses, call.losses, call.slopes);
}

WorkSize size_of(const PolicyLoss& call) {
  return moving(call.scores, call.facts, call.reference, call.terms, call.weights);
}

}  // namespace troupe::kernel
