// Dropout. Whether an element is dropped depends on its token's key and its coordinates in the whole model,
// so every layout drops the same elements, and backward recomputes the mask instead of keeping it.
#pragma once

#include "model/plan/graph.hpp"

namespace troupe {

// What the rows of a value stand for.
enum class Rows { all_tokens, sequence_share, tensor_share, targets };

// One of a model's dropouts. It drops nothing outside training.
class NoiseSite {
 public:
  // `first_column` places the value's columns among those of the whole model. With several `sites`, each run
  // of columns has its own mask, as in kernel::Blend.
  NoiseSite(Graph& graph, double rate, Rows rows, int64_t first_column = 0, uint32_t sites = 1);

  // The same site, for a tile of its rows.
  NoiseSite within(Range tile) const;

  bool drops() const { return rate_ > 0; }
  kernel::Noise in(const Pass& pass) const;

  // output = dropout(input) + addend
  Task blend(Value input, Value output, std::optional<Value> addend = {}) const;

 private:
  uint32_t site_ = 0;
  float rate_ = 0;
  Rows rows_ = Rows::all_tokens;
  int64_t first_column_ = 0;
  Axis sequence_;
  Axis tensor_;
  Range tile_ = every_row;
};

// For a value of the residual stream, or with `Rows::targets` one of a classifier's head.
Value dropout(Graph& graph, Value input, double rate, Rows rows = Rows::tensor_share);

}  // namespace troupe
