// RMS normalisation, and the residual stream that it is fused with.
#pragma once

#include <string>

#include "model/plan/graph.hpp"

namespace troupe {

// The residual stream of a pre-norm transformer. A branch's output is added by the norm that follows it.
class Residual {
 public:
  explicit Residual(Value embeddings) : stream_(embeddings) {}

  // Each norm starts a branch, and each branch ends in one add.
  Value rms_norm(Graph& graph, const std::string& name, float epsilon);
  void add(Value branch);

 private:
  Value stream_;
  std::optional<Value> pending_;
};

// Normalises each head alone, with one weight for all of them.
Value head_rms_norm(Graph& graph, Value heads, const std::string& name, int64_t head_size, float epsilon);

}  // namespace troupe
