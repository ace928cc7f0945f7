// The exchange of expert parallelism. The ranks of an expert group pool their tokens, each runs its own
// experts on the pool, and each gets back the sums for its own tokens.
//
// Every rank's tokens are padded with zeros to the most that any has in the pass, which the loader knows. So
// the collectives' sizes never depend on the router, and the host need not wait for it.
#pragma once

#include "model/plan/graph.hpp"

namespace troupe {

// The values side by side, with the rows of zeros below them. The result's width is a multiple of 8.
Value pad_tokens(Graph& graph, const std::vector<Value>& values);

// All ranks' padded tokens. Backward gathers them again instead of keeping them.
Value pool_tokens(Graph& graph, Value padded);

// Sums a value that has a row for each pooled token over the group, and returns the rows of this rank's
// tokens.
Value unpool_tokens(Graph& graph, Value pooled);

}  // namespace troupe
