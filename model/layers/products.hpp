// The three products of a linear map, as tasks. They go by the weight's role to tell which way it lies.
#pragma once

#include "model/plan/graph.hpp"

namespace troupe {

enum class Result { replaced, added_to };

struct LinearMap {
  LinearMap(const Graph& graph, Weight matrix)
      : weight(matrix), transposed(graph[matrix].role == Parameter::Role::transposed_linear) {}

  Task project(Value input, Value output, std::optional<Weight> bias = {},
               Result result = Result::replaced) const;
  Task project_back(Value output_gradient, Value input_gradient, Result result = Result::replaced) const;
  Task add_weight_gradient(Value output_gradient, Value input) const;

  Weight weight;
  bool transposed;
};

}  // namespace troupe
