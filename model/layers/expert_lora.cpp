#include "model/layers/expert_lora.hpp"

namespace troupe {
namespace {

// A matmul with the identity transposes exactly. It takes so many experts at a time, which keeps its work
// linear in their number.
int64_t experts_at_once(int64_t experts) { return experts % 16 == 0 ? 16 : experts; }

// An identity matrix for each of those matmuls, one below the other.
Value identities_for(Graph& graph, int64_t experts, DType dtype) {
  const int64_t size = experts_at_once(experts);
  std::vector<float> values(experts * size);
  for (int64_t row = 0; row < experts; ++row) values[row * size + row % size] = 1;
  return graph.constant(std::move(values), dtype);
}

// The first matmul's operands. B is [n, experts] as a weight, and [experts, n] when separated.
struct Transposition {
  Transposition(int64_t experts, View identities, View weight, View by_expert)
      : size(experts_at_once(experts)),
        count(experts / size),
        identity(identities.elements({0, size * size}).reshaped(size, size)),
        interleaved(weight.reshaped(weight.size() / experts, experts).col_range({0, size})),
        separated(by_expert.reshaped(experts, weight.size() / experts).row_range({0, size})) {}

  kernel::Matmul separate() const {
    return {.a = identity,
            .b = interleaved,
            .transpose_b = true,
            .c = separated,
            .batch = {count, identity.size(), size, separated.size()}};
  }

  kernel::Matmul interleave(bool accumulate) const {
    return {.a = separated,
            .transpose_a = true,
            .b = identity,
            .c = interleaved,
            .accumulate = accumulate,
            .batch = {count, separated.size(), identity.size(), size}};
  }

  int64_t size;
  int64_t count;
  View identity;
  View interleaved;
  View separated;
};

}  // namespace

std::optional<ExpertFactors> declare_factors(Graph& graph, Features experts, Features inputs,
                                             const Projection& outputs, Placement placement) {
  const std::string stack = peft_name(outputs.name);
  if (graph.adapter() == nullptr || !graph.adapter()->stacks.contains(stack)) return std::nullopt;
  const auto [rank, scale] = graph.adapter()->stacks.at(stack);
  const std::string wrapper = wrapper_of(stack, graph.adapter()->stacks);
  const TensorInfo a{.name = wrapper + ".lora_A.weight", .shape = {experts.total * rank, inputs.total}};
  const TensorInfo b{.name = wrapper + ".lora_B.weight", .shape = {outputs.outputs, rank * experts.total}};

  // Some of the experts are no box of B, but a box for each of their columns.
  const bool has_all = experts.own.size() == experts.total;
  std::vector<Piece> b_pieces;
  for (int64_t column = 0; column < (has_all ? 1 : rank); ++column) {
    for (const Range run : outputs.runs)
      b_pieces.push_back({b, {run, has_all ? b.whole().cols : experts.own.shifted(column * experts.total)}});
  }
  const auto declare = [&](std::vector<Piece> pieces, Parameter::Role role, bool replicated, int64_t grain) {
    return graph.parameter({.pieces = std::move(pieces),
                            .role = role,
                            .replicated = replicated,
                            .column_grain = grain,
                            .kind = {.group = group_of_experts(graph)}});
  };
  const bool splits_inputs = placement == Placement::partial;
  return ExpertFactors{declare({{a, {experts.own.scaled(rank), inputs.own}}}, Parameter::Role::lora_a,
                               !splits_inputs, inputs.grain),
                       declare(std::move(b_pieces), Parameter::Role::lora_b, splits_inputs, 1),
                       experts.own.size(),
                       rank,
                       outputs.width(),
                       !has_all,
                       static_cast<float>(scale)};
}

ExpertLora::ExpertLora(Graph& graph, const ExpertFactors& factors, Value offsets, const SlotValue& input)
    : factors_(factors),
      down_(graph, factors.a, offsets),
      narrow_(graph.like(input.tokens.value_or(input.value), factors.rank, graph.options().dtype)) {
  graph.emit(down_.project(input, narrow_, {}, factors.scale));
  separate_experts(graph);
}

// The sampler separates them once for each state of the weights, not for each token.
void ExpertLora::separate_experts(Graph& graph) {
  const bool lasts = graph.sampling();
  const int64_t experts = factors_.experts;
  const int64_t cols = factors_.b_transposed ? factors_.outputs : factors_.rank;
  const int64_t rows = experts * factors_.rank * factors_.outputs / cols;
  b_ = lasts ? graph.spanning_passes(rows, cols)
             : graph.value([rows](const BatchShape&) { return rows; }, cols, Placement::replicated);
  const Task task =
      launch({reads(identities_for(graph, experts, graph.options().dtype)), reads(factors_.b), writes(b_)},
             [experts](const Pass& pass, View identities, View b, View separated) {
               return pass.continues ? kernel::Matmul{}
                                     : Transposition(experts, identities, b, separated).separate();
             });
  graph.emit(task);
  if (!lasts) graph.recompute_with(b_, task);
}

void ExpertLora::add_to(Graph& graph, Value output) const {
  graph.emit(launch({reads(down_.offsets), reads(narrow_), reads(b_), writes(output)},
                    [transposed = factors_.b_transposed](const Pass&, View starts, View x, View b, View y) {
                      return kernel::GroupedMatmul{starts, {x}, b, !transposed, y, {}, true};
                    }));
}

void ExpertLora::add_input_gradient(Graph& graph, const SlotValue& output_gradient, Value sum) {
  output_gradient_ = output_gradient;
  narrow_gradient_ = graph.like(narrow_);
  graph.emit(launch({reads(down_.offsets), reads(output_gradient.value), reads(output_gradient.tokens),
                     reads(b_), writes(narrow_gradient_)},
                    [factors = factors_](const Pass&, View starts, View dy, View rows, View b, View dx) {
                      return kernel::GroupedMatmul{starts, {dy, rows}, b,     factors.b_transposed,
                                                   dx,     {},         false, factors.scale};
                    }));
  graph.emit(down_.project_back({narrow_gradient_}, sum, Result::added_to));
}

void ExpertLora::add_weight_gradients(Graph& graph, const SlotValue& input) const {
  graph.emit(down_.add_weight_gradient({narrow_gradient_}, input));

  const Value b_gradient = graph.like(b_, {}, DType::f32);
  graph.emit(launch(
      {reads(down_.offsets), reads(output_gradient_.value), reads(output_gradient_.tokens), reads(narrow_),
       writes(b_gradient)},
      [transposed = factors_.b_transposed](const Pass&, View starts, View dy, View rows, View x, View db) {
        kernel::GroupedWeightGradient call{starts, x.rows, {dy, rows}, {x}, db};
        if (transposed) std::swap(call.a, call.b);
        return call;
      }));
  graph.emit(
      launch({reads(identities_for(graph, factors_.experts, DType::f32)), reads(b_gradient),
              adds_to_or_replaces(factors_.b)},
             [experts = factors_.experts](const Pass& pass, View identities, View separated, View db) {
               return Transposition(experts, identities, db, separated).interleave(!pass.replaces_gradient);
             }));
}

}  // namespace troupe
