// The SwiGLU feed-forward layer, with its hidden features split over the tensor group.
#pragma once

#include <string>

#include "model/plan/graph.hpp"

namespace troupe {

// split_tokens -> split_tokens. `name` holds gate_proj, up_proj and down_proj.
Value gated_mlp(Graph& graph, Value input, const std::string& name, int64_t intermediate_size, bool has_bias);

}  // namespace troupe
