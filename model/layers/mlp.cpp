#include "model/layers/mlp.hpp"

#include "model/layers/arithmetic.hpp"
#include "model/layers/dropout.hpp"

namespace troupe {
namespace {

Value gated_halves(Graph& graph, kernel::Function function, Value gate_up) {
  const Range half{0, gate_up.width() / 2};
  return gated(graph, function, gate_up.columns(half), gate_up.columns(half.shifted(half.end)));
}

Value drop_features(Graph& graph, Value input, Features features, double rate) {
  const NoiseSite site(graph, rate, Rows::sequence_share, features.own.begin);
  if (!site.drops()) return input;
  const Value output = graph.like(input);
  graph.emit(site.blend(input, output));
  graph.recompute_with(output, site.blend(input, output));
  graph.on_backward([=, &graph] {
    const Value incoming = graph.gradient(output);
    graph.emit(site.blend(incoming, graph.new_contribution(input)));
  });
  return output;
}

}  // namespace

Value gated_mlp(Graph& graph, Value input, const std::string& name, int64_t intermediate_size,
                kernel::Function function, LinearStyle style) {
  const Features features = split_features(graph, intermediate_size, "MLP features");
  const Value gate_up =
      column_linear(graph, input, {{name + ".gate_proj", features}, {name + ".up_proj", features}}, style);
  return row_linear(graph, gated_halves(graph, function, gate_up), name + ".down_proj", features,
                    input.width(), style);
}

Value fused_gated_mlp(Graph& graph, Value input, const std::string& gate_up, const std::string& down,
                      int64_t intermediate_size, kernel::Function function, LinearStyle style, double rate) {
  const Features features = split_features(graph, intermediate_size, "MLP features");
  const Value wide =
      gated_halves(graph, function, column_linear(graph, input, {{gate_up, features, 2}}, style));
  return row_linear(graph, drop_features(graph, wide, features, rate), down, features, input.width(), style);
}

Value plain_mlp(Graph& graph, Value input, const std::string& up, const std::string& down,
                int64_t intermediate_size, kernel::Function function, LinearStyle style) {
  const Features features = split_features(graph, intermediate_size, "MLP features");
  const Value wide = activate(graph, column_linear(graph, input, {{up, features}}, style), function);
  return row_linear(graph, wide, down, features, input.width(), style);
}

}  // namespace troupe
