// The rows that a loss looks at: moving them out of a value with all of a sequence rank's tokens, and moving
// their gradient back.
#pragma once

#include <cstdint>
#include <limits>

#include "model/plan/graph.hpp"

namespace troupe {

// A fixed range of this sequence rank's targets, by default all. In a small batch it is cut short or empty,
// and its tasks do nothing.
struct Targets {
  Range range{0, std::numeric_limits<int64_t>::max()};

  Range in(const BatchShape& shape) const { return range.within({0, shape.targets}); }
  View tokens(const Pass& pass) const { return pass.batch.target_tokens.row_range(in(pass.shape)); }
  View labels(const Pass& pass) const { return pass.batch.labels.row_range(in(pass.shape)); }

  Extent rows(int64_t copies = 1) const {
    return [targets = *this, copies](const BatchShape& shape) { return copies * targets.in(shape).size(); };
  }
};

// A row for each target. It leaves no derivative: the caller emits that with the function below.
Value select_targets(Graph& graph, Value hidden, const Targets& targets);

// Adds each target's row of `selected` to its token's row of `hidden`.
void add_to_target_tokens(Graph& graph, Value selected, Value hidden, const Targets& targets);

}  // namespace troupe
