// Routed experts in the step service. Slots are sorted by expert, which would mix the tenants' rows, so each
// tenant that adapts the experts sorts its own tokens into its own run of slots, and the experts run on that.
#pragma once

#include "model/layers/expert_lora.hpp"

namespace troupe {

// Empty unless the graph has tenants. The arguments are those of declare_factors.
std::optional<int> declare_stack_site(Graph& graph, Features experts, Features inputs,
                                      const Projection& outputs, Placement placement);

class TenantSlots {
 public:
  // `chosen` has a row for each token, and a column for each of this rank's experts.
  TenantSlots(Graph& graph, Value chosen);

  // As kernel::SortRoutes gives them, for each tenant.
  Value offsets() const { return offsets_; }

  // Has the task run for each tenant, on its own rows of each value of tokens, of slots or of offsets.
  Task apart(const Graph& graph, Task task) const;

 private:
  Value chosen_;
  Value offsets_;
};

class TenantStackLora final : public StackLora {
 public:
  TenantStackLora(Graph& graph, int site, const TenantSlots& slots, const SlotValue& input);

  void add_to(Graph& graph, Value output) const override;
  void add_input_gradient(Graph& graph, const SlotValue& output_gradient, Value sum) override;
  void add_weight_gradients(Graph& graph, const SlotValue& input) const override;

 private:
  enum class Factor { a, b };

  // Forward multiplies by the factor's transpose, and backward by the factor. A product is added to its
  // output, unless that is narrow.
  void multiply(Graph& graph, const SlotValue& input, Factor factor, bool is_forward, Value output) const;
  void add_gradient(Graph& graph, Factor factor, const SlotValue& wide, Value narrow) const;

  int site_;
  TenantSlots slots_;
  Value narrow_;  // scale · A(input)
  SlotValue output_gradient_;
  Value narrow_gradient_;
};

}  // namespace troupe
