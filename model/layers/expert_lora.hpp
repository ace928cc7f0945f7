// The LoRA branch of one stack of experts: for each slot, output += scale · B(A(input)), with its expert's A
// and B.
#pragma once

#include "model/layers/expert_map.hpp"
#include "model/layers/linear.hpp"

namespace troupe {

// This rank's part of a stack's two factors. Both belong to their experts' group. Over the tensor group, the
// factor on the stack's split side is split with it, and the other is replicated.
//
// B keeps the order of PEFT's tensor, so that exports and checkpoints take it like any other weight. The
// experts alternate in that order, so each pass first transposes B to a matrix for each expert.
struct ExpertFactors {
  Weight a;
  Weight b;
  int64_t experts = 0;  // This rank's.
  int64_t rank = 0;
  int64_t outputs = 0;        // This rank's.
  bool b_transposed = false;  // An expert's matrix comes out as [rank, outputs].
  float scale = 1;
};

// Empty unless the graph's adapter has the stack that `outputs` names. `placement` is that of the outputs.
std::optional<ExpertFactors> declare_factors(Graph& graph, Features experts, Features inputs,
                                             const Projection& outputs, Placement placement);

// A stack's branch, a job's or each tenant's. Its constructor emits the tasks that come before B's matmul.
class StackLora {
 public:
  virtual ~StackLora() = default;

  // `output` must already hold the base weights' result.
  virtual void add_to(Graph& graph, Value output) const = 0;

  // The derivative's two halves, called in this order. `sum` is the base weights' part of the input's
  // gradient.
  virtual void add_input_gradient(Graph& graph, const SlotValue& output_gradient, Value sum) = 0;
  virtual void add_weight_gradients(Graph& graph, const SlotValue& input) const = 0;
};

class ExpertLora final : public StackLora {
 public:
  // `offsets` are as kernel::SortRoutes gives them.
  ExpertLora(Graph& graph, const ExpertFactors& factors, Value offsets, const SlotValue& input);

  void add_to(Graph& graph, Value output) const override;
  void add_input_gradient(Graph& graph, const SlotValue& output_gradient, Value sum) override;
  void add_weight_gradients(Graph& graph, const SlotValue& input) const override;

 private:
  void separate_experts(Graph& graph);

  ExpertFactors factors_;
  ExpertMap down_;
  Value b_;       // The experts' matrices, one below the other.
  Value narrow_;  // scale · A(input)
  SlotValue output_gradient_;
  Value narrow_gradient_;
};

}  // namespace troupe
