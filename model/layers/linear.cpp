#include "model/layers/linear.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "model/layers/lora.hpp"
#include "model/layers/token_split.hpp"

namespace troupe {
namespace {

using Role = Parameter::Role;

Features all_of(int64_t total) { return {total, {0, total}}; }

// This rank's runs of a module's outputs.
std::vector<Range> runs_of(const Projection& projection) {
  const Features& outputs = projection.outputs;
  if (outputs.own.size() == outputs.total) return {{0, projection.sections * outputs.total}};
  std::vector<Range> runs(projection.sections);
  for (int64_t section = 0; section < projection.sections; ++section)
    runs[section] = outputs.own.shifted(section * outputs.total);
  return runs;
}

class Layer {
 public:
  // The output's placement says which side is split: the outputs, the inputs if it is partial, or neither.
  Layer(Graph& graph, Value input, Features inputs, const std::vector<Projection>& projections,
        LinearStyle style, Placement placement)
      : input_(input), inputs_(inputs), style_(style), placement_(placement) {
    const int64_t width = declare_products(graph, projections);
    output_ = graph.like(input, width);
    output_.placement = placement;
    for (const Product& product : products_)
      graph.emit(product.map.project(input, output_.columns(product.columns), product.bias));

    Range columns;
    for (const Projection& projection : projections) {
      columns = {columns.end, columns.end + projection.sections * projection.outputs.own.size()};
      if (graph.adapter() != nullptr && graph.adapter()->adapted.contains(projection.name))
        add_branch(graph, projection, columns);
    }
    graph.on_backward([layer = *this, &graph] { layer.differentiate(graph); });
  }

  Value output() const { return output_; }

 private:
  struct Product {
    LinearMap map;
    std::optional<Weight> bias;
    Range columns;
  };

  bool is_head() const { return placement_ == Placement::replicated; }
  bool splits_outputs() const { return placement_ == Placement::split_columns; }

  // Runs of outputs share a product if their weights can follow each other in memory. Returns the width.
  int64_t declare_products(Graph& graph, const std::vector<Projection>& projections) {
    const bool joined = !style_.transposed && std::ranges::all_of(projections, [&](const Projection& other) {
      return graph.freezes(other.name) == graph.freezes(projections[0].name);
    });
    std::vector<Piece> weights;
    std::vector<Piece> biases;
    Range columns;
    const auto finish = [&] {
      add_product(graph, std::exchange(weights, {}), std::exchange(biases, {}), columns);
      columns.begin = columns.end;
    };
    for (const Projection& projection : projections) {
      const int64_t outputs = projection.sections * projection.outputs.total;
      for (const Range run : runs_of(projection)) {
        Piece weight{{.name = projection.name + ".weight", .shape = {outputs, inputs_.total}},
                     {run, inputs_.own}};
        if (style_.transposed) {
          std::swap(weight.tensor.shape[0], weight.tensor.shape[1]);
          std::swap(weight.box.rows, weight.box.cols);
        }
        weights.push_back(std::move(weight));
        biases.push_back({{.name = projection.name + ".bias", .shape = {outputs}}, {{0, 1}, run}});
        columns.end += run.size();
        if (!joined) finish();
      }
    }
    if (joined) finish();
    return columns.end;
  }

  void add_product(Graph& graph, std::vector<Piece> weights, std::vector<Piece> biases, Range columns) {
    const Weight weight =
        graph.parameter({std::move(weights), style_.transposed ? Role::transposed_linear : Role::linear,
                         is_head(), is_head()});
    std::optional<Weight> bias;
    if (style_.bias) bias = graph.parameter({std::move(biases), Role::bias, !splits_outputs(), is_head()});
    // Partial outputs are summed over the group, so one rank adds the bias. The others' share of its gradient
    // is zero.
    if (placement_ == Placement::partial && graph.tensor().index != 0) bias.reset();
    products_.push_back({{graph, weight}, bias, columns});
  }

  void add_branch(Graph& graph, const Projection& projection, Range columns) {
    const Adapter& adapter = *graph.adapter();
    const Range rank{0, adapter.rank};
    const Piece a{{.name = projection.name + ".lora_A.weight", .shape = {adapter.rank, inputs_.total}},
                  {rank, inputs_.own}};
    const TensorInfo b{.name = projection.name + ".lora_B.weight",
                       .shape = {projection.sections * projection.outputs.total, adapter.rank}};
    std::vector<Piece> b_pieces;
    for (const Range run : runs_of(projection)) b_pieces.push_back({b, {run, rank}});
    const Weight down = graph.parameter({{a}, Role::lora_a, placement_ != Placement::partial});
    const Weight up = graph.parameter({std::move(b_pieces), Role::lora_b, !splits_outputs()});
    const NoiseSite noise(graph, adapter.dropout, is_head() ? Rows::targets : Rows::sequence_share,
                          inputs_.own.begin);
    branches_.emplace_back(graph, down, up, noise, input_, output_.columns(columns));
  }

  // The input's gradient comes first, so that its collective overlaps the weights' gradients.
  void differentiate(Graph& graph) const {
    const Value gradient = graph.gradient(output_);
    for (const Product& product : products_) {
      graph.emit(product.map.project_back(gradient.columns(product.columns), graph.new_gradient(input_),
                                          product.columns.begin == 0 ? Result::replaced : Result::added_to));
    }
    for (const LoraBranch& branch : branches_) branch.add_input_gradient(graph);
    for (const Product& product : products_) {
      graph.emit(product.map.add_weight_gradient(gradient.columns(product.columns), input_));
      if (!product.bias) continue;
      graph.emit(launch({reads(gradient.columns(product.columns)), adds_to(*product.bias)},
                        [](const Pass&, View dy, View db) {
                          return kernel::ColumnSum{dy, db};
                        }));
    }
    for (const LoraBranch& branch : branches_) branch.add_weight_gradients(graph);
  }

  Value input_;
  Features inputs_;
  LinearStyle style_;
  Placement placement_;
  Value output_;
  std::vector<Product> products_;
  std::vector<LoraBranch> branches_;
};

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

Value column_linear(Graph& graph, Value input, const std::vector<Projection>& projections,
                    LinearStyle style) {
  return Layer(graph, gather_tokens(graph, input), all_of(input.width()), projections, style,
               Placement::split_columns)
      .output();
}

Value row_linear(Graph& graph, Value input, const std::string& name, Features inputs, int64_t outputs,
                 LinearStyle style) {
  TROUPE_ASSERT(input.placement == Placement::split_columns && input.width() == inputs.own.size());
  return scatter_tokens(
      graph, Layer(graph, input, inputs, {{name, all_of(outputs)}}, style, Placement::partial).output());
}

Value head_linear(Graph& graph, Value input, const std::string& name, int64_t outputs) {
  TROUPE_ASSERT(input.placement == Placement::replicated);
  return Layer(graph, input, all_of(input.width()), {{name, all_of(outputs)}}, {.bias = true},
               Placement::replicated)
      .output();
}

}  // namespace troupe
