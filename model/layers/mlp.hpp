// Feed-forward layers, with their hidden features split over the tensor group.
#pragma once

#include <string>

#include "model/layers/linear.hpp"

namespace troupe {

Value activate(Graph& graph, Value input, kernel::Function function);

// Both MLPs are split_tokens -> split_tokens. SwiGLU's module `name` holds gate_proj, up_proj and down_proj.
Value gated_mlp(Graph& graph, Value input, const std::string& name, int64_t intermediate_size, bool has_bias);
Value plain_mlp(Graph& graph, Value input, const std::string& up, const std::string& down,
                int64_t intermediate_size, kernel::Function function, LinearStyle style);

}  // namespace troupe
