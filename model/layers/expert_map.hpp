// The three grouped matmuls of the experts' linear maps, as tasks.
#pragma once

#include "model/plan/graph.hpp"

namespace troupe {

// The ranks that hold the same experts.
inline GroupKind group_of_experts(const Graph& graph) {
  return graph.expert().size > 1 ? GroupKind::expert_data : GroupKind::data;
}

// A row for each slot: the value's own, or with `tokens` that of the slot's token.
struct SlotValue {
  Value value;
  std::optional<Value> tokens;
};

struct ExpertMap {
  // `slot_offsets` are as kernel::SortRoutes gives them. The weight's role says whether it is stored
  // transposed.
  ExpertMap(const Graph& graph, Weight matrices, Value slot_offsets)
      : weight(matrices),
        packing(graph[matrices].packing),
        transposed(graph[matrices].is_transposed() && !packing.present()),
        offsets(slot_offsets) {}

  Task project(const SlotValue& input, Value output, std::optional<Weight> bias = {}, float scale = 1) const;
  Task project_back(const SlotValue& output_gradient, Value input_gradient,
                    Result result = Result::replaced) const;
  Task add_weight_gradient(const SlotValue& output_gradient, const SlotValue& input) const;
  Task add_bias_gradient(Value output_gradient, Weight bias) const;

  Weight weight;
  kernel::PackedFormat packing;
  bool transposed;
  Value offsets;
};

}  // namespace troupe
