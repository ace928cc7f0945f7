// The Ulysses exchange. Outside attention each sequence rank has some tokens of all heads, and inside it all
// tokens of some heads. scatter_heads and gather_heads are one all-to-all each, and each other's derivative.
#pragma once

#include <vector>

#include "model/plan/graph.hpp"

namespace troupe {

// A value, and the columns of it that each sequence rank attends with. They ascend, cover the value, and may
// overlap, as they do where ranks share a key/value head.
struct SplitValue {
  Value value;
  std::vector<Range> columns;
};

// Returns all tokens of this rank's columns of each value.
std::vector<Value> scatter_heads(Graph& graph, const std::vector<SplitValue>& values);

// Takes all tokens of this rank's columns, and returns its own tokens of all columns.
Value gather_heads(Graph& graph, Value heads, const std::vector<Range>& columns);

}  // namespace troupe
