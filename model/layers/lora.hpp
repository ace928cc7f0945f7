// LoRA's side branch of one linear layer: output += scale · B(A(dropout(input))).
#pragma once

#include "model/layers/dropout.hpp"
#include "model/layers/products.hpp"

namespace troupe {

// The factor on the layer's split side is split with it, and the other is replicated. So the branch needs no
// collective of its own.
class LoraBranch {
 public:
  // Emits the forward tasks. `output` must already hold the layer's own.
  LoraBranch(Graph& graph, Weight a, Weight b, const NoiseSite& noise, Value input, Value output);

  // The derivative's two halves, in this order. The first adds to the input's gradient.
  void add_input_gradient(Graph& graph) const;
  void add_weight_gradients(Graph& graph) const;

 private:
  LinearMap down_;
  LinearMap up_;
  NoiseSite noise_;
  double scale_;
  Value input_;
  Value dropped_;
  Value narrow_;  // scale · A(dropped)
  Value output_;
};

}  // namespace troupe
