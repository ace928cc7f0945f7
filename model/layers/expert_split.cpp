#include "model/layers/expert_split.hpp"

#include "model/layers/token_split.hpp"

namespace troupe {
namespace {

Value padded_value(Graph& graph, int64_t width, Placement placement, int64_t ranks = 1) {
  return graph.value(
      [ranks, sequence = graph.sequence().size](const BatchShape& shape) {
        return ranks * Partition{std::max(shape.tokens, shape.widest), sequence}.largest();
      },
      width, placement);
}

// As many rows as both have.
Task copy_first_rows(Value from, Value to) {
  return launch({reads(from), writes(to)}, [](const Pass&, View x, View y) {
    const Range rows{0, std::min(x.rows, y.rows)};
    return kernel::Copy{x.row_range(rows), y.row_range(rows)};
  });
}

Task gather_pool(const Graph& graph, Value padded, Value pooled) {
  return exchange(GroupKind::expert, {reads(padded), writes(pooled)},
                  [ranks = graph.expert().size](const Pass&, View part, View whole) {
                    return Collective::all_gather(part, whole, {whole.size(), ranks});
                  });
}

}  // namespace

Value pad_tokens(Graph& graph, const std::vector<Value>& values) {
  std::vector<Range> places;
  places.reserve(values.size());
  Range columns;
  for (const Value value : values) places.push_back(columns = {columns.end, columns.end + value.width()});
  const Value padded = padded_value(graph, round_up(columns.end, 8), values[0].placement);
  graph.emit(zero(padded));
  for (size_t i = 0; i < values.size(); ++i)
    graph.emit(copy_first_rows(values[i], padded.columns(places[i])));
  graph.on_backward([=, &graph] {
    for (size_t i = 0; i < values.size(); ++i)
      graph.emit(
          copy_first_rows(graph.gradient(padded.columns(places[i])), graph.new_contribution(values[i])));
  });
  return padded;
}

Value pool_tokens(Graph& graph, Value padded) {
  const Value pooled = padded_value(graph, padded.width(), padded.placement, graph.expert().size);
  graph.emit(gather_pool(graph, padded, pooled));
  graph.recompute_with(pooled, gather_pool(graph, padded, pooled));
  graph.on_backward([=, &graph] {
    const Value incoming = graph.gradient(pooled);
    scatter_sum(graph, GroupKind::expert, graph.expert().size, incoming, graph.new_contribution(padded));
  });
  return pooled;
}

Value unpool_tokens(Graph& graph, Value pooled) {
  const Value padded = padded_value(graph, pooled.width(), pooled.placement);
  const Value own = graph.per_token(pooled.width(), pooled.placement);
  scatter_sum(graph, GroupKind::expert, graph.expert().size, pooled, padded);
  graph.emit(copy_first_rows(padded, own));
  graph.on_backward([=, &graph] {
    const Value gradient = graph.like(padded);
    graph.emit(zero(gradient));
    graph.emit(copy_first_rows(graph.gradient(own), gradient));
    graph.emit(gather_pool(graph, gradient, graph.new_contribution(pooled)));
  });
  return own;
}

}  // namespace troupe
