#include "model/layers/token_split.hpp"

#include "core/error.hpp"

namespace troupe {
namespace {

Partition by_rows(View whole, int64_t ranks) { return {whole.size(), ranks, whole.cols}; }

Task all_gather(const Graph& graph, Value from, Value to) {
  return exchange(GroupKind::tensor, {reads(from), writes(to)},
                  [ranks = graph.tensor().size](const Pass&, View part, View whole) {
                    return Collective::all_gather(part, whole, by_rows(whole, ranks));
                  });
}

Task reduce_scatter(const Graph& graph, Value from, Value to) {
  return exchange(GroupKind::tensor, {reads(from), writes(to)},
                  [ranks = graph.tensor().size](const Pass&, View whole, View part) {
                    return Collective::reduce_scatter(whole, part, by_rows(whole, ranks));
                  });
}

}  // namespace

Value gather_tokens(Graph& graph, Value input) {
  TROUPE_ASSERT(input.placement == Placement::split_tokens);
  if (graph.tensor().size == 1) return {input.id, input.cols, Placement::replicated};
  const Value output = graph.per_token(input.width(), Placement::replicated, graph.dtype_of(input));
  graph.emit(all_gather(graph, input, output));
  graph.recompute_with(output, all_gather(graph, input, output));
  graph.on_backward([=, &graph] {
    graph.emit(reduce_scatter(graph, graph.gradient(output), graph.new_contribution(input)));
  });
  return output;
}

Value scatter_tokens(Graph& graph, Value input) {
  TROUPE_ASSERT(input.placement == Placement::partial);
  if (graph.tensor().size == 1) return {input.id, input.cols, Placement::split_tokens};
  const Value output = graph.per_token(input.width(), Placement::split_tokens);
  graph.emit(reduce_scatter(graph, input, output));
  graph.on_backward(
      [=, &graph] { graph.emit(all_gather(graph, graph.gradient(output), graph.new_contribution(input))); });
  return output;
}

}  // namespace troupe
