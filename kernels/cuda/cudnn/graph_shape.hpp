// Which graphs cuDNN is asked to plan: their capacities, and how they see a call's operands.
#pragma once

#include <vector>

#include "kernels/cuda/cudnn/call.hpp"

namespace troupe::cuda::cudnn {

// A graph runs any call that its capacity holds. The documents left over are empty.
struct GraphShape {
  Layout layout;  // An operand whose stride here is not the call's goes through a dense copy.
  Extent capacity;
  bool padded_log_sum = false;  // cuDNN then sees a copy: [documents, heads, longest].
  bool deterministic = false;
  int64_t workspace_limit = 0;  // Bytes.
};

// Capacities of tokens and of lengths are multiples of this, which also keeps the frontend's buffers aligned
// within the workspace.
constexpr int64_t token_granule = 64;

// At most four capacities for calls up to `largest`, the first of which holds them all. A graph's grid, and
// on some GPUs its workspace, follow the padded tokens, so the others spare ordinary batches the cost of the
// rare one.
std::vector<Extent> capacities_up_to(const Extent& largest);

// The graphs that could serve a layout: one that copies only the operands that it must, and then, if that is
// another, one that sees all of them dense.
std::vector<GraphShape> graph_shapes(const Layout& layout, const Extent& capacity, int architecture,
                                     bool deterministic, int64_t workspace_limit);

// Why cuDNN must not get this graph, as a clause; or nothing if it may.
std::optional<std::string> objection(const GraphShape& shape);

}  // namespace troupe::cuda::cudnn
