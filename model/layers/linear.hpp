// Linear layers, split over the tensor group. A column layer and then a row layer need no collective
// between them. Names are those of Hugging Face modules, without ".weight".
#pragma once

#include <string>

#include "model/plan/graph.hpp"

namespace troupe {

// A layer's split dimension, and this rank's share of it.
struct Features {
  int64_t total = 0;
  Range own;
};

// Splits `total` features evenly. Throws InputError, naming `what`, if a rank would get none.
Features split_features(const Graph& graph, int64_t total, std::string_view what);

struct Projection {
  std::string name;
  Features outputs;
};

// split_tokens -> split_columns. The projections run as one product, and their outputs lie side by side.
Value column_linear(Graph& graph, Value input, const std::vector<Projection>& projections, bool has_bias);

// split_columns -> split_tokens
Value row_linear(Graph& graph, Value input, const std::string& name, Features inputs, int64_t outputs,
                 bool has_bias);

// The three products of a linear map, for layers that arrange them otherwise.
Task project(Value input, Weight weight, std::optional<Weight> bias, Value output);
Task project_back(Value output_gradient, Weight weight, Value input_gradient);
Task add_weight_gradient(Value output_gradient, Value input, Weight weight);

}  // namespace troupe
