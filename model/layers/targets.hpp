// A head works on the rows of a batch's targets, not on those of its tokens.
#pragma once

#include "model/plan/graph.hpp"

namespace troupe {

// A fixed range of this sequence rank's targets, by default all. In a small batch it is cut short or empty,
// and its tasks do nothing.
struct Targets {
  Range range = every_row;

  Range in(const BatchShape& shape) const { return range.within({0, shape.targets}); }
  View tokens(const Pass& pass) const { return pass.batch.target_tokens.row_range(in(pass.shape)); }
  View labels(const Pass& pass) const { return pass.batch.labels.row_range(in(pass.shape)); }

  // Absent without a column.
  View column(const Pass& pass, std::optional<int64_t> index) const {
    return index ? pass.batch.columns.row_range(in(pass.shape)).col_range({*index, *index + 1}) : View{};
  }

  Extent rows(int64_t copies = 1) const {
    return [targets = *this, copies](const BatchShape& shape) { return copies * targets.in(shape).size(); };
  }

  // In f32, and the same on all tensor ranks.
  Value numbers(Graph& graph, int64_t cols) const {
    return graph.value(rows(), cols, Placement::replicated, DType::f32);
  }
};

// A row for each target. The caller emits its derivative, with add_to_target_tokens.
Value select_targets(Graph& graph, Value hidden, const Targets& targets);

// Adds each target's row of `selected` to its token's row of `hidden`.
void add_to_target_tokens(Graph& graph, Value selected, Value hidden, const Targets& targets);

// Adds each target's row to its document's results, from this column on. One tensor rank does that.
void add_to_results(Graph& graph, Value numbers, int64_t first_column);

}  // namespace troupe
