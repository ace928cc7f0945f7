#include "model/layers/linear_layer.hpp"

#include <algorithm>

namespace troupe {

LinearLayer::LinearLayer(Graph& graph, Features inputs, const std::vector<Projection>& projections,
                         LinearStyle style, Placement placement)
    : inputs_(inputs), style_(style), placement_(placement) {
  declare_parts(graph, projections);
  if (graph.adapter() != nullptr) declare_factors(graph, projections);
  if (graph.has_tenants() && !is_head() && !splits_tokens()) declare_site(graph, projections);
}

Value LinearLayer::operator()(Graph& graph, Value input, Range tile) const {
  Value output = graph.like(input, parts_.back().columns.end);
  output.placement = placement_;
  for (const Part& part : parts_)
    graph.emit(part.map.project(input, output.columns(part.columns), part.bias));
  std::optional<LoraBranches> lora;
  if (factors_)
    lora.emplace(graph, LoraFactors{factors_->a, factors_->branches, factors_->noise.within(tile)}, input,
                 output);
  std::optional<TenantLora> tenants;
  if (tenant_site_) tenants.emplace(graph, *tenant_site_, input, output, tile);
  graph.on_backward([&graph, parts = parts_, branches = std::move(lora), tenants, input, output] {
    differentiate(graph, parts, branches, tenants, input, output);
  });
  return output;
}

// Runs of outputs share a matmul if their weights can follow each other in memory.
void LinearLayer::declare_parts(Graph& graph, const std::vector<Projection>& projections) {
  const bool joined = !style_.transposed && std::ranges::all_of(projections, [&](const Projection& other) {
    return graph.freezes(other.name) == graph.freezes(projections[0].name) &&
           graph.quantises(other.name) == graph.quantises(projections[0].name);
  });
  std::vector<Piece> weights;
  std::vector<Piece> biases;
  Range columns;
  const auto finish = [&] {
    add_part(graph, std::exchange(weights, {}), std::exchange(biases, {}), columns,
             style_.transposed ? projections[0].grain : inputs_.grain);
    columns.begin = columns.end;
  };
  for (const Projection& projection : projections) {
    for (const Range run : projection.runs) {
      Piece weight{{.name = projection.name + ".weight", .shape = {projection.outputs, inputs_.total}},
                   {run, inputs_.own}};
      if (style_.transposed) {
        std::swap(weight.tensor.shape[0], weight.tensor.shape[1]);
        std::swap(weight.box.rows, weight.box.cols);
      }
      weights.push_back(std::move(weight));
      biases.push_back({{.name = projection.name + ".bias", .shape = {projection.outputs}}, {{0, 1}, run}});
      columns.end += run.size();
      if (!joined) finish();
    }
  }
  if (joined) finish();
}

void LinearLayer::add_part(Graph& graph, std::vector<Piece> weights, std::vector<Piece> biases, Range columns,
                           int64_t column_grain) {
  using Role = Parameter::Role;
  const Role role = style_.is_router    ? Role::table
                    : style_.transposed ? Role::transposed_linear
                                        : Role::linear;
  const Weight weight = graph.parameter({.pieces = std::move(weights),
                                         .role = role,
                                         .replicated = is_head() || splits_tokens(),
                                         .optional = is_head(),
                                         .column_grain = column_grain});
  std::optional<Weight> bias;
  if (style_.bias) bias = graph.parameter({std::move(biases), Role::bias, !splits_outputs(), is_head()});
  // Partial outputs are summed over the group, so one rank adds the bias. The others' share of its gradient
  // is zero.
  if (placement_ == Placement::partial && graph.tensor().index != 0) bias.reset();
  parts_.push_back({{graph, weight}, bias, columns});
}

void LinearLayer::declare_factors(Graph& graph, const std::vector<Projection>& projections) {
  const Adapter& adapter = *graph.adapter();
  const Range rank{0, adapter.rank};
  std::vector<Piece> a_pieces;
  for (const Projection& projection : projections) {
    if (!adapter.adapted.contains(projection.name)) continue;
    a_pieces.push_back({{.name = projection.name + ".lora_A.weight", .shape = {adapter.rank, inputs_.total}},
                        {rank, inputs_.own}});
  }
  if (a_pieces.empty()) return;
  const Weight a = graph.parameter({.pieces = std::move(a_pieces),
                                    .role = Parameter::Role::lora_a,
                                    .replicated = placement_ != Placement::partial,
                                    .column_grain = inputs_.grain});

  std::vector<LoraFactors::Branch> branches;
  Range columns;
  for (const Projection& projection : projections) {
    columns = {columns.end, columns.end + projection.width()};
    if (!adapter.adapted.contains(projection.name)) continue;
    const TensorInfo b{.name = projection.name + ".lora_B.weight",
                       .shape = {projection.outputs, adapter.rank}};
    std::vector<Piece> b_pieces;
    b_pieces.reserve(projection.runs.size());
    for (const Range run : projection.runs) b_pieces.push_back({b, {run, rank}});
    branches.push_back(
        {graph.parameter({std::move(b_pieces), Parameter::Role::lora_b, !splits_outputs()}), columns});
  }
  const NoiseSite noise(graph, adapter.dropout,
                        is_head()         ? Rows::targets
                        : splits_tokens() ? Rows::tensor_share
                                          : Rows::sequence_share,
                        inputs_.own.begin, branches.size());
  factors_ = LoraFactors{a, std::move(branches), noise};
}

// Whatever is not in an MLP mixes tokens, and counts as attention.
void LinearLayer::declare_site(Graph& graph, const std::vector<Projection>& projections) {
  TenantSite site{
      projections[0].name.find(".mlp.") == std::string::npos ? &LoraShape::attention : &LoraShape::mlp,
      inputs_.total, inputs_.own, !splits_outputs()};
  for (const Projection& projection : projections)
    site.branches.push_back({projection.name, projection.outputs, projection.runs});
  tenant_site_ = graph.declare_site(std::move(site));
}

// The input's gradient comes first, so that its collective overlaps the weights' gradients.
void LinearLayer::differentiate(Graph& graph, const std::vector<Part>& parts,
                                const std::optional<LoraBranches>& lora,
                                const std::optional<TenantLora>& tenants, Value input, Value output) {
  const Value gradient = graph.gradient(output);
  auto [input_gradient, result] = graph.accumulating_contribution(input);
  for (const Part& part : parts)
    graph.emit(part.map.project_back(gradient.columns(part.columns), input_gradient,
                                     std::exchange(result, Result::added_to)));
  if (lora) lora->add_input_gradient(graph, input_gradient);
  if (tenants) tenants->add_input_gradient(graph, gradient, input_gradient);
  for (const Part& part : parts) {
    graph.emit(part.map.add_weight_gradient(gradient.columns(part.columns), input));
    if (!part.bias) continue;
    graph.emit(launch({reads(gradient.columns(part.columns)), adds_to(*part.bias)},
                      [](const Pass&, View dy, View db) {
                        return kernel::ColumnSum{dy, db};
                      }));
  }
  if (lora) lora->add_weight_gradients(graph);
  if (tenants) tenants->add_weight_gradients(graph, gradient);
}

}  // namespace troupe
