// The LoRA branches of the linear layers that share one input: each output += scale · B(A(dropout(input))).
#pragma once

#include "model/layers/dropout.hpp"
#include "model/layers/linear_map.hpp"

namespace troupe {

// The factor on the layers' split side is split with it, and the other is replicated. So the branches need no
// collective of their own.
//
// The A matrices are stacked and take one matmul. As in PEFT each branch has its own dropout mask, so with
// dropout that matmul is batched over the input's dropped copies.
class LoraBranches {
 public:
  struct Branch {
    Weight b;
    Value output;  // Must already hold the base layer's output.
  };

  // Emits the forward tasks. `noise` has a site for each branch.
  LoraBranches(Graph& graph, Weight a, std::vector<Branch> branches, const NoiseSite& noise, Value input);

  // The derivative's two halves, called in this order. `sum` is the base layers' part of the input's
  // gradient.
  void add_input_gradient(Graph& graph, Value sum) const;
  void add_weight_gradients(Graph& graph) const;

 private:
  // A branch's columns of `narrow_` or of its gradient.
  Value share_of(Value narrow, int64_t branch) const;

  std::vector<Branch> branches_;
  NoiseSite noise_;
  LinearMap down_;
  float scale_;
  Value dropped_;
  Value narrow_;  // scale · A(dropped)
};

}  // namespace troupe
