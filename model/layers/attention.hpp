// Attention, and rotary positions. A tensor rank gets whole groups: a key/value head with its query heads.
// Its sequence ranks divide those query heads, and share key/value heads where they must.
#pragma once

#include "model/layers/linear.hpp"

namespace troupe {

struct Heads {
  int64_t query = 0;
  int64_t key_value = 0;
  int64_t size = 0;
};

struct HeadFeatures {
  Features query;
  Features key_value;
};

// Throws InputError if a rank would get no head.
HeadFeatures split_heads(const Graph& graph, const Heads& heads);

struct RopeFrequencies {
  std::vector<float> values;  // One for each pair of the elements that turn, which are a head's first.
  float scale = 1;            // Of the cosines and sines.
  // LongRoPE's, for a step in whose global batch some row is longer than `longest_short_row`.
  std::vector<float> long_values;
  int64_t longest_short_row = 0;
};

// Each token's cosines and sines, for all layers to share.
Value rope_angles(Graph& graph, const RopeFrequencies& frequencies);

// In place, so the op that made `heads` must not need its own output in backward.
void rotate(Graph& graph, Value heads, int64_t head_size, Value angles);

struct AttentionInputs {
  Value query;
  Value key;
  Value value;
};

// Cuts up a projection whose outputs lie side by side.
AttentionInputs split_projection(Value projected, const HeadFeatures& features);

struct AttentionStyle {
  bool causal = true;
  int64_t window = 0;  // If not zero, a query sees only the tokens that are less than this far away.
  double dropout = 0;
  double scale = 0;  // Of the scores; zero for 1 / sqrt(head size).
  double cap = 0;    // If not zero, a score s becomes cap · tanh(s / cap).
};

// The inputs and the result are split_columns. In sampling, keys and values also go into a cache.
// `sinks` is a replicated vector with one more score for each query head.
Value attend(Graph& graph, AttentionInputs inputs, const Heads& heads, const AttentionStyle& style,
             std::optional<Weight> sinks = {});

}  // namespace troupe
