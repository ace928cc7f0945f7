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

}  // namespace

// NCCL's order of three or more terms follows their place in the buffer, and a tenant's bits must not. So
// tenants' terms travel as they are, which takes the same bytes, and are added here.
void scatter_sum(Graph& graph, GroupKind group, int64_t members, Value whole, Value share) {
  if (!graph.has_tenants() || members <= 2) {
    return graph.emit(exchange(group, {reads(whole), writes(share)}, [=](const Pass&, View all, View own) {
      return Collective::reduce_scatter(all, own, by_rows(all, members));
    }));
  }
  const Value terms =
      graph.value([=, rows = graph.rows_of(share)](const BatchShape& shape) { return members * rows(shape); },
                  share.width(), share.placement, graph.dtype_of(share));
  graph.emit(exchange(group, {reads(whole), writes(terms)}, [=](const Pass&, View sent, View received) {
    std::vector<int64_t> rows(members);
    for (int64_t member = 0; member < members; ++member)
      rows[member] = Partition{sent.rows, members}[member].size();
    return Collective::all_to_all(sent, received, std::vector(members, sent.cols), std::move(rows));
  }));
  for (int64_t member = 1; member < members; ++member) {
    graph.emit(launch({reads(terms), writes(share)}, [member](const Pass&, View all, View sum) {
      const auto term = [&](int64_t index) {
        return all.row_range(Range{index, index + 1}.scaled(sum.rows));
      };
      return kernel::Blend{.input = term(member), .addend = member == 1 ? term(0) : sum, .output = sum};
    }));
  }
}

Value gather_tokens(Graph& graph, Value input) {
  TROUPE_ASSERT(input.placement == Placement::split_tokens);
  if (graph.tensor().size == 1) return {input.id, input.cols, Placement::replicated};
  const Value output = graph.per_token(input.width(), Placement::replicated, graph.dtype_of(input));
  graph.emit(all_gather(graph, input, output));
  graph.recompute_with(output, all_gather(graph, input, output));
  graph.on_backward([=, &graph] {
    const Value incoming = graph.gradient(output);
    scatter_sum(graph, GroupKind::tensor, graph.tensor().size, incoming, graph.new_contribution(input));
  });
  return output;
}

Value scatter_tokens(Graph& graph, Value input) {
  TROUPE_ASSERT(input.placement == Placement::partial);
  if (graph.tensor().size == 1) return {input.id, input.cols, Placement::split_tokens};
  const Value output = graph.per_token(input.width(), Placement::split_tokens);
  scatter_sum(graph, GroupKind::tensor, graph.tensor().size, input, output);
  graph.on_backward(
      [=, &graph] { graph.emit(all_gather(graph, graph.gradient(output), graph.new_contribution(input))); });
  return output;
}

}  // namespace troupe
