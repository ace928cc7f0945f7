#include "model/layers/targets.hpp"

namespace troupe {
namespace {

int64_t first_token(const Pass& pass, Axis sequence) { return sequence.share_of(pass.shape.tokens).begin; }

}  // namespace

Value select_targets(Graph& graph, Value hidden, const Targets& targets) {
  const Axis sequence = graph.sequence();
  const Value selected = graph.value(targets.rows(), hidden.width(), hidden.placement);
  graph.emit(launch({reads(hidden), writes(selected)}, [=](const Pass& pass, View all, View some) {
    return kernel::GatherRows{
        all, first_token(pass, sequence), targets.tokens(pass), some, {pass.shape.tokens, pass.fault}};
  }));
  return selected;
}

void add_to_target_tokens(Graph& graph, Value selected, Value hidden, const Targets& targets) {
  const Axis sequence = graph.sequence();
  graph.emit(launch({reads(selected), writes(hidden)}, [=](const Pass& pass, View some, View all) {
    return kernel::ScatterRows{
        .input = some, .indices = targets.tokens(pass), .table = all, .first = first_token(pass, sequence)};
  }));
}

void add_to_results(Graph& graph, Value numbers, int64_t first_column) {
  if (graph.tensor().index > 0) return;
  graph.emit(launch({reads(numbers)}, [=](const Pass& pass, View x) {
    return kernel::SumTargets{x, pass.batch.first_target, pass.batch.target_offsets,
                              pass.results.col_range(Range{0, x.cols}.shifted(first_column))};
  }));
}

}  // namespace troupe
