#include "model/layers/linear.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "model/layers/lora.hpp"
#include "model/layers/token_split.hpp"

namespace troupe {
namespace {

using Role = Parameter::Role;

Features all_of(int64_t total) { return {total, {0, total}}; }

class Layer {
 public:
  // The output's placement says which side is split: the outputs, the inputs if it is partial, or neither.
  Layer(Graph& graph, Value input, Features inputs, const std::vector<Projection>& projections,
        LinearStyle style, Placement placement)
      : input_(input), inputs_(inputs), style_(style), placement_(placement) {
    const int64_t width = declare_parts(graph, projections);
    output_ = graph.like(input, width);
    output_.placement = placement;
    for (const Part& part : parts_)
      graph.emit(part.map.project(input, output_.columns(part.columns), part.bias));

    if (graph.adapter() != nullptr) add_branches(graph, projections);
    graph.on_backward([layer = *this, &graph] { layer.differentiate(graph); });
  }

  Value output() const { return output_; }

 private:
  struct Part {
    LinearMap map;
    std::optional<Weight> bias;
    Range columns;
  };

  bool is_head() const { return placement_ == Placement::replicated; }
  bool splits_tokens() const { return placement_ == Placement::split_tokens; }
  bool splits_outputs() const { return placement_ == Placement::split_columns; }

  // Runs of outputs share a matmul if their weights can follow each other in memory. Returns the width.
  int64_t declare_parts(Graph& graph, const std::vector<Projection>& projections) {
    const bool joined = !style_.transposed && std::ranges::all_of(projections, [&](const Projection& other) {
      return graph.freezes(other.name) == graph.freezes(projections[0].name);
    });
    std::vector<Piece> weights;
    std::vector<Piece> biases;
    Range columns;
    const auto finish = [&] {
      add_part(graph, std::exchange(weights, {}), std::exchange(biases, {}), columns);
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
    return columns.end;
  }

  void add_part(Graph& graph, std::vector<Piece> weights, std::vector<Piece> biases, Range columns) {
    const Role role = style_.is_router    ? Role::table
                      : style_.transposed ? Role::transposed_linear
                                          : Role::linear;
    const Weight weight =
        graph.parameter({std::move(weights), role, is_head() || splits_tokens(), is_head()});
    std::optional<Weight> bias;
    if (style_.bias) bias = graph.parameter({std::move(biases), Role::bias, !splits_outputs(), is_head()});
    // Partial outputs are summed over the group, so one rank adds the bias. The others' share of its gradient
    // is zero.
    if (placement_ == Placement::partial && graph.tensor().index != 0) bias.reset();
    parts_.push_back({{graph, weight}, bias, columns});
  }

  void add_branches(Graph& graph, const std::vector<Projection>& projections) {
    const Adapter& adapter = *graph.adapter();
    const Range rank{0, adapter.rank};
    std::vector<Piece> a_pieces;
    for (const Projection& projection : projections) {
      if (!adapter.adapted.contains(projection.name)) continue;
      a_pieces.push_back(
          {{.name = projection.name + ".lora_A.weight", .shape = {adapter.rank, inputs_.total}},
           {rank, inputs_.own}});
    }
    if (a_pieces.empty()) return;
    const Weight a = graph.parameter({std::move(a_pieces), Role::lora_a, placement_ != Placement::partial});

    std::vector<LoraBranches::Branch> branches;
    Range columns;
    for (const Projection& projection : projections) {
      columns = {columns.end, columns.end + projection.width()};
      if (!adapter.adapted.contains(projection.name)) continue;
      const TensorInfo b{.name = projection.name + ".lora_B.weight",
                         .shape = {projection.outputs, adapter.rank}};
      std::vector<Piece> b_pieces;
      for (const Range run : projection.runs) b_pieces.push_back({b, {run, rank}});
      branches.push_back({graph.parameter({std::move(b_pieces), Role::lora_b, !splits_outputs()}),
                          output_.columns(columns)});
    }
    const NoiseSite noise(graph, adapter.dropout,
                          is_head()         ? Rows::targets
                          : splits_tokens() ? Rows::tensor_share
                                            : Rows::sequence_share,
                          inputs_.own.begin, branches.size());
    lora_.emplace(graph, a, std::move(branches), noise, input_);
  }

  // The input's gradient comes first, so that its collective overlaps the weights' gradients.
  void differentiate(Graph& graph) const {
    const Value gradient = graph.gradient(output_);
    auto [input_gradient, result] = graph.accumulating_contribution(input_);
    for (const Part& part : parts_)
      graph.emit(part.map.project_back(gradient.columns(part.columns), input_gradient,
                                       std::exchange(result, Result::added_to)));
    if (lora_) lora_->add_input_gradient(graph, input_gradient);
    for (const Part& part : parts_) {
      graph.emit(part.map.add_weight_gradient(gradient.columns(part.columns), input_));
      if (!part.bias) continue;
      graph.emit(launch({reads(gradient.columns(part.columns)), adds_to(*part.bias)},
                        [](const Pass&, View dy, View db) {
                          return kernel::ColumnSum{dy, db};
                        }));
    }
    if (lora_) lora_->add_weight_gradients(graph);
  }

  Value input_;
  Features inputs_;
  LinearStyle style_;
  Placement placement_;
  Value output_;
  std::vector<Part> parts_;
  std::optional<LoraBranches> lora_;
};

}  // namespace

Projection::Projection(std::string module, Features features, int64_t sections)
    : name(std::move(module)), outputs(sections * features.total), runs{{0, outputs}} {
  if (features.own.size() == features.total) return;
  runs.resize(sections);
  for (int64_t section = 0; section < sections; ++section)
    runs[section] = features.own.shifted(section * features.total);
}

Projection::Projection(std::string module, int64_t total, std::vector<Range> own)
    : name(std::move(module)), outputs(total), runs(std::move(own)) {}

int64_t Projection::width() const {
  int64_t sum = 0;
  for (const Range run : runs) sum += run.size();
  return sum;
}

void require_one_each(const Graph& graph, int64_t total, std::string_view what) {
  if (graph.tensor().size > total) {
    throw InputError(
        "tensor_parallel_size {} exceeds the model's {} {}; use {} or fewer, and raise "
        "sequence_parallel_size",
        graph.tensor().size, total, what, total);
  }
}

Features split_features(const Graph& graph, int64_t total, std::string_view what) {
  require_one_each(graph, total, what);
  const int64_t share = total / graph.tensor().size;
  const int64_t grain = share >= feature_grain(share) ? feature_grain(share) : 1;
  return {total, Partition{total, graph.tensor().size, grain}[graph.tensor().index]};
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

Value token_linear(Graph& graph, Value input, const std::string& name, int64_t outputs, LinearStyle style) {
  TROUPE_ASSERT(input.placement == Placement::split_tokens);
  return Layer(graph, input, all_of(input.width()), {{name, all_of(outputs)}}, style, Placement::split_tokens)
      .output();
}

Value head_linear(Graph& graph, Value input, const std::string& name, int64_t outputs, LinearStyle style) {
  TROUPE_ASSERT(input.placement == Placement::replicated);
  return Layer(graph, input, all_of(input.width()), {{name, all_of(outputs)}}, style, Placement::replicated)
      .output();
}

}  // namespace troupe
