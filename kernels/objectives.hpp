// The small kernels between a head's statistics and its backward pass, for objectives on whole documents.
#pragma once

#include <array>

#include "kernels/loss.hpp"

namespace troupe::kernel {

// The columns of TargetScores::scores.
enum TargetScore : int64_t { score_log_probability, score_entropy, score_mean_logit, score_is_likeliest };
constexpr int64_t target_scores_width = 4;

// What the whole vocabulary's softmax says of each target. A label is likeliest if no logit is larger.
struct TargetScores {
  static constexpr const char* name = "target scores";
  View statistics;  // [parts · targets, 3] f32, as in CrossEntropy.
  View moments;     // [parts · targets, 2] f32, as in LogitStatistics.
  int64_t ids = 0;  // Of all parts.
  View scores;      // [targets, 4] f32
};

// Adds to each document's row of `sums` the rows of those of its targets that `values` has, in f64.
struct SumTargets {
  static constexpr const char* name = "sum targets";
  View values;               // [targets, cols], of any of the three types.
  int64_t first_target = 0;  // Which target its first row is.
  View offsets;              // [documents + 1, 1] i32: each document's first target, then their count.
  View sums;                 // [documents, cols] f64
};

// What a preference loss knows of a document beforehand. A pair's chosen side speaks for the pair.
struct DocumentFacts {
  float reference = 0;    // The sum under the reference model.
  float targets = 0;      // Their count.
  float share = 0;        // Multiplies the pair's or the row's loss.
  float token_share = 0;  // Takes the place of `share` for the sft loss.
  float margin = 0;       // Of a reward model's pair.
  float baseline = 0;     // KTO's estimate of the divergence.
  float desirable = 0;    // KTO's label, 0 or 1.
};
constexpr int64_t document_facts_width = sizeof(DocumentFacts) / sizeof(float);

// docs/post-training.md defines these. The two last take single documents, and the others pairs.
enum class Preference {
  sigmoid,
  robust,
  hinge,
  ipo,
  sigmoid_norm,
  sft,
  apo_zero,
  apo_down,
  bradley_terry,
  kto_pair,
  kto,
  apo_zero_unpaired,
};
constexpr size_t preference_count = 12;

struct PreferenceRule {
  std::array<double, preference_count> weights{};  // By Preference. The loss is the weighted sum.
  double beta = 0;
  double label_smoothing = 0;
  double centring = 0;  // bradley_terry adds this times the squared sum of the two scores.

  constexpr double weight_of(Preference loss) const { return weights[static_cast<size_t>(loss)]; }
  constexpr bool takes_pairs() const {
    return weight_of(Preference::kto) == 0 && weight_of(Preference::apo_zero_unpaired) == 0;
  }
};

// A pair is two neighbouring documents, the chosen first. Each sum is rounded to f32, as its reference was,
// so that an unchanged model has no margin. The rest is in f64.
struct PreferenceLoss {
  static constexpr const char* name = "preference loss";
  PreferenceRule rule;
  View sums;    // [documents, 1] f64: log-probabilities, or a reward model's scores.
  View facts;   // [documents, document_facts_width] f32
  View losses;  // [documents, 1] f64; optional. A pair's loss, times its share, is added to its first row.
  View slopes;  // [documents, 1] f32, overwritten: `scale` times the derivative of the losses by each sum.
  float scale = 1;
  const double* loss_scale = nullptr;  // Optional, in device memory. It multiplies `scale`.
};

// What the policy loss knows of a target beforehand.
struct TokenFacts {
  static constexpr float on_policy = 1;  // No log-probability is positive.

  float old = on_policy;  // The log-probability when it was sampled, or on_policy for the present one.
  float advantage = 0;
  float share = 0;  // Multiplies its term.
};
constexpr int64_t token_facts_width = sizeof(TokenFacts) / sizeof(float);

// The columns of PolicyLoss::terms. A token is clipped low if its ratio is below 1 - epsilon_low and its
// advantage negative, and high if the ratio is above 1 + epsilon_high and the advantage positive.
enum PolicyTerm : int64_t { term_loss, term_entropy, term_divergence, term_clipped_low, term_clipped_high };
constexpr int64_t policy_terms_width = 5;

// With p the log-probability, ratio = exp(p - old), q = reference - p and divergence = exp(q) - q - 1:
//   term = -min(ratio · advantage, clip(ratio) · advantage) + beta · divergence · (ratio or 1)
// A token whose share is zero has no loss and no weight, even if its term is not finite.
struct PolicyLoss {
  static constexpr const char* name = "policy loss";
  View scores;     // [targets, target_scores_width] f32
  View facts;      // [targets, token_facts_width] f32
  View reference;  // [targets, 1] f32; optional, and the divergence is zero without it.
  float epsilon_low = 0;
  float epsilon_high = 0;
  float beta = 0;
  bool corrects_bias = true;  // The divergence is multiplied by the ratio, which then has a gradient there.
  View terms;                 // [targets, policy_terms_width] f32, overwritten. The loss is share · term.
  // [targets, 1] f32, overwritten: minus the derivative of that loss by p, as CrossEntropy takes.
  View weights;
  bool clips_weight =
      false;  // The first part of the term is -clip(ratio) · advantage · p, with a constant clip.
};

}  // namespace troupe::kernel
