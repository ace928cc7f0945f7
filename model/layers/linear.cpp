#include "model/layers/linear.hpp"

#include "core/error.hpp"
#include "model/layers/token_split.hpp"

namespace troupe {
namespace {

Value linear(Graph& graph, Value input, Weight weight, std::optional<Weight> bias, Placement placement) {
  const Value output = graph.per_token(graph[weight].rows, placement);
  graph.emit(project(input, weight, bias, output));
  graph.on_backward([=, &graph] {
    // The input's gradient comes first, so that its collective overlaps the weight's gradient.
    const Value gradient = graph.gradient(output);
    graph.emit(project_back(gradient, weight, graph.new_gradient(input)));
    graph.emit(add_weight_gradient(gradient, input, weight));
    if (!bias) return;
    graph.emit(launch({reads(gradient), adds_to(*bias)}, [](const Pass&, View dy, View db) {
      return kernel::ColumnSum{dy, db};
    }));
  });
  return output;
}

Piece bias_piece(const std::string& name, Features outputs) {
  return {{.name = name + ".bias", .shape = {outputs.total}}, {{0, 1}, outputs.own}};
}

Piece weight_piece(const std::string& name, Features outputs, Features inputs) {
  return {{.name = name + ".weight", .shape = {outputs.total, inputs.total}}, {outputs.own, inputs.own}};
}

Features all_of(int64_t total) { return {total, {0, total}}; }

}  // namespace

Features split_features(const Graph& graph, int64_t total, std::string_view what) {
  if (graph.tensor().size > total) {
    throw InputError(
        "tensor_parallel_size {} exceeds the model's {} {}; use {} or fewer, and raise "
        "sequence_parallel_size",
        graph.tensor().size, total, what, total);
  }
  return {total, graph.tensor().share_of(total)};
}

Value column_linear(Graph& graph, Value input, const std::vector<Projection>& projections, bool has_bias) {
  Parameter weights{.role = Parameter::Role::matrix};
  Parameter biases{.role = Parameter::Role::bias};
  for (const Projection& projection : projections) {
    weights.pieces.push_back(weight_piece(projection.name, projection.outputs, all_of(input.width())));
    biases.pieces.push_back(bias_piece(projection.name, projection.outputs));
  }
  const Weight weight = graph.parameter(std::move(weights));
  const std::optional<Weight> bias =
      has_bias ? std::optional(graph.parameter(std::move(biases))) : std::nullopt;
  return linear(graph, gather_tokens(graph, input), weight, bias, Placement::split_columns);
}

Value row_linear(Graph& graph, Value input, const std::string& name, Features inputs, int64_t outputs,
                 bool has_bias) {
  TROUPE_ASSERT(input.placement == Placement::split_columns && input.width() == inputs.own.size());
  const Weight weight = graph.parameter({.pieces = {weight_piece(name, all_of(outputs), inputs)}});
  std::optional<Weight> bias;
  if (has_bias) bias = graph.parameter({{bias_piece(name, all_of(outputs))}, Parameter::Role::bias, true});
  // The outputs are summed over the group, so one rank adds the bias. The others' share of its gradient is
  // zero.
  if (graph.tensor().index != 0) bias.reset();
  return scatter_tokens(graph, linear(graph, input, weight, bias, Placement::partial));
}

Task project(Value input, Weight weight, std::optional<Weight> bias, Value output) {
  return launch({reads(input), reads(weight), reads(bias), writes(output)},
                [](const Pass&, View x, View w, View b, View y) {
                  return kernel::Matmul{.a = x, .b = w, .transpose_b = true, .c = y, .bias = b};
                });
}

Task project_back(Value output_gradient, Weight weight, Value input_gradient) {
  return launch(
      {reads(output_gradient), reads(weight), writes(input_gradient)},
      [](const Pass&, View dy, View w, View dx) { return kernel::Matmul{.a = dy, .b = w, .c = dx}; });
}

Task add_weight_gradient(Value output_gradient, Value input, Weight weight) {
  return launch({reads(output_gradient), reads(input), adds_to(weight)},
                [](const Pass&, View dy, View x, View dw) {
                  return kernel::Matmul{.a = dy, .transpose_a = true, .b = x, .c = dw, .accumulate = true};
                });
}

}  // namespace troupe
