// Dropout. A choice depends on the token's key and on coordinates in the whole model, so every layout makes
// the same ones, and backward draws them again instead of keeping a mask.
#pragma once

#include "model/plan/graph.hpp"

namespace troupe {

// What the rows of a value stand for.
enum class Rows { all_tokens, sequence_share, tensor_share, targets };

// One of a model's dropouts. The default drops nothing, and neither does any outside training.
class NoiseSite {
 public:
  NoiseSite() = default;
  // `first_column` places the value's columns among those of the whole model.
  NoiseSite(Graph& graph, double rate, Rows rows, int64_t first_column = 0);

  bool drops() const { return rate_ > 0; }
  kernel::Noise in(const Pass& pass) const;

  // output = scale · dropout(input) + addend
  Task blend(Value input, Value output, std::optional<Value> addend = {}, double scale = 1) const;

 private:
  uint32_t site_ = 0;
  float rate_ = 0;
  Rows rows_ = Rows::all_tokens;
  int64_t first_column_ = 0;
  Axis sequence_;
  Axis tensor_;
};

// For a value of the residual stream, or with `Rows::targets` one of a classifier's head.
Value dropout(Graph& graph, Value input, double rate, Rows rows = Rows::tensor_share);

// The tokens of a batch that a rank has in the residual stream.
inline Range own_tokens(const BatchShape& shape, Axis sequence, Axis tensor) {
  const Range share = sequence.share_of(shape.tokens);
  return tensor.share_of(share.size()).shifted(share.begin);
}

}  // namespace troupe
