// Qwen3.5's linear attention: a short convolution, and a state that the gated delta rule updates.
#pragma once

#include <string>

#include "model/plan/graph.hpp"

namespace troupe {

struct DeltaNet {
  int64_t key_heads = 0;
  int64_t value_heads = 0;  // A multiple of key_heads.
  int64_t key_size = 0;
  int64_t value_size = 0;
  int64_t convolution_size = 0;
  float epsilon = 0;
};

// split_tokens -> split_tokens, by the module `name`. Each row starts with an empty state, and generation
// keeps the state from pass to pass. Throws InputError if a rank would get no head, or a size is past a
// limit.
Value delta_net(Graph& graph, Value input, const std::string& name, const DeltaNet& shape);

}  // namespace troupe
