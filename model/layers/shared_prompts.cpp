#include "model/layers/shared_prompts.hpp"

namespace troupe {
namespace {

Value rows_at(Graph& graph, Value input, Extent rows, View BatchViews::*indices) {
  const Value output = graph.value(std::move(rows), input.width(), input.placement, graph.dtype_of(input));
  const Task gather = launch({reads(input), writes(output)}, [=](const Pass& pass, View x, View y) {
    return kernel::GatherRows{x, 0, pass.batch.*indices, y, {x.rows, pass.fault}};
  });
  graph.emit(gather);
  graph.recompute_with(output, gather);
  graph.on_backward([=, &graph] {
    const Value sum = graph.like(input, {}, DType::f32);
    graph.emit(zero(sum));
    graph.emit(launch({reads(graph.gradient(output)), writes(sum)}, [=](const Pass& pass, View dy, View dx) {
      return kernel::ScatterRows{.input = dy, .indices = pass.batch.*indices, .table = dx};
    }));
    graph.emit(copy(sum, graph.new_contribution(input)));
  });
  return output;
}

}  // namespace

Value copy_prompts(Graph& graph, Value shared) {
  if (!graph.shares_prompts()) return shared;
  return rows_at(
      graph, shared, [](const BatchShape& shape) { return shape.unshared; }, &BatchViews::originals);
}

Value drop_prompt_copies(Graph& graph, Value whole) {
  if (!graph.shares_prompts()) return whole;
  return rows_at(
      graph, whole, [](const BatchShape& shape) { return shape.tokens; }, &BatchViews::copies);
}

}  // namespace troupe
