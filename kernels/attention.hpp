// Attention within the documents of a padding-free batch, in memory linear in their length.
#pragma once

#include <cmath>

#include "core/view.hpp"
#include "kernels/noise.hpp"

namespace troupe::kernel {

// Who attends to whom, and how a query and a key are scored.
struct AttentionPattern {
  View offsets;  // [documents + 1, 1] i32: where each document starts, then the token count.
  int64_t head_size = 0;
  // Query head h reads key/value head (h + group_offset) / group_size. The offset is for a rank whose first
  // query head lies inside a group; its last group may be partial too.
  int64_t group_size = 1;
  int64_t group_offset = 0;
  bool causal = true;
  int64_t longest = 0;  // If not zero, no document has more tokens.
  int64_t window = 0;   // If not zero, query i sees only the keys j with |i - j| < window.
  // Dropout on the attention weights, after the softmax. The mask depends on the query's random key, on
  // first_head + the head and on the key's position in its document.
  Noise noise;
  int64_t first_head = 0;
  float scale = 0;  // Of query · key. Zero stands for 1 / sqrt(head_size).
  float cap = 0;    // If not zero, a scaled score s becomes cap · tanh(s / cap).

  float score_scale() const { return scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(head_size)); }
};

struct Attention {
  static constexpr const char* name = "attention";
  AttentionPattern pattern;
  View query;    // [tokens, heads · head_size]
  View key;      // [tokens, key/value heads · head_size]
  View value;    // As key.
  View output;   // As query.
  View log_sum;  // [tokens, heads] f32: the log of each softmax's denominator.
  // [1, heads], of any floating-point type; optional. Each is one more score in its head's denominators, with
  // no value. It is neither scaled nor capped.
  View sinks;
};

// Overwrites the three gradients.
struct AttentionBackward {
  static constexpr const char* name = "attention backward";
  Attention forward;  // Only read.
  View output_gradient;
  View query_gradient;
  View key_gradient;
  View value_gradient;
  View scratch;        // [tokens, heads] f32
  View sink_gradient;  // [1, heads] f32, which is added to; optional, and only with sinks.
};

// For code that serves both passes.
constexpr Attention forward_of(const Attention& call) { return call; }
constexpr Attention forward_of(const AttentionBackward& call) { return call.forward; }

}  // namespace troupe::kernel
