// Normalisation, and the residual stream that it is fused with.
#pragma once

#include <string>
#include <vector>

#include "model/layers/linear.hpp"

namespace troupe {

// rms_plus_one multiplies by 1 + weight, as Gemma's norms do.
enum class NormKind { rms, rms_plus_one, layer, layer_without_bias };

struct NormStyle {
  NormKind kind = NormKind::rms;
  float epsilon = 0;
};

// The residual stream of a transformer. A branch's output is added by the norm that follows it. The first
// norm() or stream() in a unit marks that unit's input.
class Residual {
 public:
  Residual(Value embeddings, NormStyle style) : stream_(embeddings), style_(style) {}

  // A branch starts from norm(), or from the stream as it is, and ends in one add(). Several may start at one
  // point.
  Value norm(Graph& graph, const std::string& name);
  Value stream(Graph& graph);
  void add(Value branch);

 private:
  // Adds the oldest branches to the stream, until at most `most` are pending.
  void settle(Graph& graph, size_t most);

  Value stream_;
  NormStyle style_;
  std::vector<Value> pending_;
};

// Normalises each row, as on a branch's output or in a classifier's head.
Value row_norm(Graph& graph, Value input, const std::string& name, NormStyle style);

// A step of a post-norm transformer: LayerNorm(stream + branch).
Value post_norm(Graph& graph, Value stream, std::optional<Value> branch, const std::string& name,
                float epsilon);

// Both give each head an RMS norm of its own, with one weight for all heads or with none.
Value head_norm(Graph& graph, Value heads, const std::string& name, int64_t head_size, NormStyle style);
Value weightless_head_norm(Graph& graph, Value heads, int64_t head_size, float epsilon);

// split_columns -> split_columns: one RMS norm over the features of all tensor ranks, which sum its
// statistics.
Value split_norm(Graph& graph, Value input, const std::string& name, Features features, float epsilon);

}  // namespace troupe
