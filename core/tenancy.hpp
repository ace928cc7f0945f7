// The terms of the step service that its ranks share with it. A tenant is one client's LoRA adapter. Unlike a
// job's, it is no part of the plan: each pass says which of its tokens belong to which tenant.
#pragma once

#include <compare>
#include <cstdint>
#include <string>

#include "core/partition.hpp"

namespace troupe {

using AdapterId = int64_t;

struct LoraShape {
  static constexpr double alpha = 32;

  int64_t rank = 0;  // Zero stands for the base model alone.
  bool attention = true;
  bool mlp = true;
  bool head = true;

  auto operator<=>(const LoraShape&) const = default;
};

// How an adapter starts: from a file that a save wrote, or else as PEFT starts one.
struct AdapterStart {
  LoraShape shape;
  bool is_trained = false;  // Otherwise it has no gradient and no moments.
  int64_t seed = 0;
  std::string file;
  bool reads_moments = false;
  int64_t updates = 0;  // That the moments have seen.
};

// As torch.optim.AdamW.
struct AdamStep {
  double learning_rate = 1e-4;
  double beta1 = 0.9;
  double beta2 = 0.95;
  double epsilon = 1e-12;
  double weight_decay = 0;
  double max_norm = 0;  // Zero turns clipping off.
};

// With p a target's log-probability, A its advantage and ratio = exp(p - its earlier log-probability):
//   cross_entropy        -A p
//   importance_sampling  -ratio A
//   ppo                  -min(ratio A, clip(ratio) A)
//   cispo                -clip(ratio) A p, with no gradient through the clip
struct TokenLoss {
  enum class Kind { cross_entropy, importance_sampling, ppo, cispo };

  Kind kind = Kind::cross_entropy;
  double clip_low = 0.8;
  double clip_high = 1.2;

  bool operator==(const TokenLoss&) const = default;
};

// As in kernel::SampleTokens.
struct SamplingRule {
  double temperature = 1;
  int64_t top_k = 0;
  double top_p = 1;

  bool operator==(const SamplingRule&) const = default;
};

// Consecutive documents of a micro-batch that one request has.
struct TenantRows {
  AdapterId adapter = 0;
  Range tokens;
  Range targets;
  TokenLoss loss;
  SamplingRule sampling;
};

// What a rank has room for.
struct TenantRoom {
  int64_t max_rank = 0;    // Zero for a job, which has no tenants.
  int64_t pool_ranks = 0;  // The device holds adapters in training whose ranks add up to this.
  int64_t host_bytes = 0;  // For adapters that have left the device. The others go to the disk.

  bool operator==(const TenantRoom&) const = default;
};

}  // namespace troupe
