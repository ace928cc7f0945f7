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
  std::vector<float> values;  // One per pair of a head's elements.
  float scale = 1;            // Of the cosines and sines.
};

// Each token's cosines and sines, for all layers to share.
Value rope_angles(Graph& graph, const RopeFrequencies& frequencies);

// In place, so the op that made `heads` must not need its own output in backward.
void rotate(Graph& graph, Value heads, Value angles);

struct AttentionInputs {
  Value query;
  Value key;
  Value value;
};

// Cuts up a projection whose outputs lie side by side.
AttentionInputs split_projection(Value projected, const HeadFeatures& features);

struct AttentionStyle {
  bool causal = true;
  int64_t window = 0;  // If not zero, the tokens that a query sees, its own included.
  double dropout = 0;
};

// The inputs and the result are split_columns. In generation, keys and values also go into a cache.
Value attend(Graph& graph, AttentionInputs inputs, const Heads& heads, const AttentionStyle& style);

}  // namespace troupe
