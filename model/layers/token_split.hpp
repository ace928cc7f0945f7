// The two collectives between a block's inside, where each tensor rank has all tokens, and the residual
// stream, where each has some. Each is the other's derivative. A group of one emits nothing.
#pragma once

#include "model/plan/graph.hpp"

namespace troupe {

// The tokens of a batch that a rank has in the residual stream.
inline Range own_tokens(const BatchShape& shape, Axis sequence, Axis tensor) {
  const Range share = sequence.share_of(shape.tokens);
  return tensor.share_of(share.size()).shifted(share.begin);
}

// Sums `whole` over a group, of which each member gets its share of the rows.
void scatter_sum(Graph& graph, GroupKind group, int64_t members, Value whole, Value share);

// split_tokens -> replicated. Backward gathers again instead of keeping all tokens.
Value gather_tokens(Graph& graph, Value input);

// partial -> split_tokens
Value scatter_tokens(Graph& graph, Value input);

}  // namespace troupe
