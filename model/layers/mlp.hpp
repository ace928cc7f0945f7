// Feed-forward layers, with their hidden features split over the tensor group. All are split_tokens ->
// split_tokens. With mlp_tile_size they take a tile of tokens at a time, and backward runs each tile again.
#pragma once

#include <string>

#include "model/layers/linear.hpp"

namespace troupe {

// The module `name` holds gate_proj, up_proj and down_proj.
Value gated_mlp(Graph& graph, Value input, const std::string& name, int64_t intermediate_size,
                kernel::Function function, LinearStyle style = {});

// The module `gate_up` has all of the gate's outputs, and then all of those that they multiply. `rate` is
// that of a dropout before the module `down`.
Value fused_gated_mlp(Graph& graph, Value input, const std::string& gate_up, const std::string& down,
                      int64_t intermediate_size, kernel::Function function, LinearStyle style = {},
                      double rate = 0);

Value plain_mlp(Graph& graph, Value input, const std::string& up, const std::string& down,
                int64_t intermediate_size, kernel::Function function, LinearStyle style);

}  // namespace troupe
