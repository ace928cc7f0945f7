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

}  // namespace troupe
