// The three matmuls of a linear map, as tasks. The weight's role says whether it is stored transposed.
#pragma once

#include "model/plan/graph.hpp"

namespace troupe {

struct LinearMap {
  LinearMap(const Graph& graph, Weight matrix, int64_t map_count = 1)
      : weight(matrix),
        packing(graph[matrix].packing),
        transposed(graph[matrix].is_transposed()),
        maps(map_count) {}

  // A scale other than 1 cannot be combined with a bias or with Result::added_to.
  Task project(Value input, Value output, std::optional<Weight> bias = {}, Result result = Result::replaced,
               float scale = 1) const;
  Task project_back(Value output_gradient, Value input_gradient, Result result = Result::replaced,
                    float scale = 1) const;
  Task add_weight_gradient(Value output_gradient, Value input) const;

  Weight weight;
  kernel::PackedFormat packing;
  bool transposed;
  // The weight's rows may be several maps of one shape. Each then has its own run of every value's columns.
  int64_t maps;
};

}  // namespace troupe
