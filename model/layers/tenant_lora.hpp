// The LoRA branches of a pass's tenants: each one's rows of the output += scale · B(A(its rows of the
// input)). The base's matmul has taken all rows together.
#pragma once

#include "model/plan/graph.hpp"

namespace troupe {

class TenantLora {
 public:
  // Emits the forward tasks. `output` must already hold the base's output. Both hold the rows `tile` of this
  // sequence rank's tokens, or at the head of its targets.
  TenantLora(Graph& graph, int site, Value input, Value output, Range tile = every_row);

  // The derivative's two halves, called in this order. `sum` is the base's part of the input's gradient.
  void add_input_gradient(Graph& graph, Value output_gradient, Value sum) const;
  void add_weight_gradients(Graph& graph, Value output_gradient) const;

 private:
  // Finds a tenant's operands.
  struct Place {
    int site = 0;
    bool is_head = false;
    Axis sequence;
    int64_t first_row = 0;
    std::vector<Range> columns;  // Of the output, by branch.

    // Empty if the tenant has none, or leaves the site alone.
    Range rows_of(const Pass& pass, const PassTenant& tenant, View all) const;
    // A tenant's rows of `narrow_` or of its gradient, which lie dense whatever its rank is.
    View narrow_of(const PassTenant& tenant, View all, Range rows) const;
  };

  Place place_;
  Value input_;
  Value narrow_;  // scale · A(input)
};

}  // namespace troupe
