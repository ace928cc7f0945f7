// The LoRA branches of the linear layers that share one input: each output += scale · B(A(dropout(input))).
#pragma once

#include "model/layers/dropout.hpp"
#include "model/layers/linear_map.hpp"

namespace troupe {

// The factor on the layers' split side is split with it, and the other is replicated. So the branches need no
// collective of their own.
struct LoraFactors {
  struct Branch {
    Weight b;
    Range columns;  // Of the layers' output.
  };

  Weight a;  // Those of all branches, stacked.
  std::vector<Branch> branches;
  NoiseSite noise;  // With a site for each branch.
};

// The A matrices take one matmul. As in PEFT each branch has its own dropout mask, so with dropout that
// matmul is batched over the input's dropped copies. These exist for one tile of tokens at a time, and
// backward makes them again.
class LoraBranches {
 public:
  // Emits the forward tasks. `output` must already hold the base layers' output.
  LoraBranches(Graph& graph, LoraFactors factors, Value input, Value output);

  // The derivative's two halves, called in this order. `sum` is the base layers' part of the input's
  // gradient.
  void add_input_gradient(Graph& graph, Value sum) const;
  void add_weight_gradients(Graph& graph) const;

 private:
  // What the A matrices take of a tile of the input.
  Value dropped(Graph& graph, Range tile) const;
  Value output_gradient(Graph& graph, int64_t branch) const;
  // A branch's columns of `narrow_` or of its gradient.
  Value share_of(Value narrow, int64_t branch) const;

  LoraFactors factors_;
  LinearMap down_;
  float scale_;
  Value input_;
  Value output_;
  Value narrow_;  // scale · A(dropout(input))
  std::vector<Range> tiles_;
  std::vector<Value> dropped_;  // By tile.
};

}  // namespace troupe
