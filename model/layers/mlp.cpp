#include "model/layers/mlp.hpp"

namespace troupe {
namespace {

Value swiglu(Graph& graph, Value gate_up) {
  const Value output = graph.per_token(gate_up.width() / 2, gate_up.placement);
  const Task task = launch({reads(gate_up), writes(output)}, [](const Pass&, View x, View y) {
    return kernel::SwiGlu{x, y};
  });
  graph.emit(task);
  graph.recompute_with(output, task);
  graph.on_backward([=, &graph] {
    graph.emit(
        launch({reads(gate_up), reads(graph.gradient(output)), writes(graph.new_contribution(gate_up))},
               [](const Pass&, View x, View dy, View dx) {
                 return kernel::SwiGluBackward{x, dy, dx};
               }));
  });
  return output;
}

}  // namespace

Value activate(Graph& graph, Value input, kernel::Function function) {
  const Value output = graph.like(input);
  const Task task = launch({reads(input), writes(output)}, [=](const Pass&, View x, View y) {
    return kernel::Activate{function, x, y};
  });
  graph.emit(task);
  graph.recompute_with(output, task);
  graph.on_backward([=, &graph] {
    graph.emit(launch({reads(input), reads(graph.gradient(output)), writes(graph.new_contribution(input))},
                      [=](const Pass&, View x, View dy, View dx) {
                        return kernel::ActivateBackward{function, x, dy, dx};
                      }));
  });
  return output;
}

Value gated_mlp(Graph& graph, Value input, const std::string& name, int64_t intermediate_size,
                bool has_bias) {
  const Features features = split_features(graph, intermediate_size, "MLP features");
  const Value gate_up = column_linear(
      graph, input, {{name + ".gate_proj", features}, {name + ".up_proj", features}}, {has_bias});
  return row_linear(graph, swiglu(graph, gate_up), name + ".down_proj", features, input.width(), {has_bias});
}

Value plain_mlp(Graph& graph, Value input, const std::string& up, const std::string& down,
                int64_t intermediate_size, kernel::Function function, LinearStyle style) {
  const Features features = split_features(graph, intermediate_size, "MLP features");
  const Value wide = activate(graph, column_linear(graph, input, {{up, features}}, style), function);
  return row_linear(graph, wide, down, features, input.width(), style);
}

}  // namespace troupe
