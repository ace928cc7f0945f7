// Normalisation, and the residual stream that it is fused with.
#pragma once

#include <string>

#include "model/plan/graph.hpp"

namespace troupe {

enum class NormKind { rms, layer };

// The residual stream of a pre-norm transformer. A branch's output is added by the norm that follows it.
class Residual {
 public:
  Residual(Value embeddings, NormKind kind, float epsilon)
      : stream_(embeddings), kind_(kind), epsilon_(epsilon) {}

  // Each norm starts a branch, and each branch ends in one add.
  Value norm(Graph& graph, const std::string& name);
  void add(Value branch);

 private:
  Value stream_;
  NormKind kind_;
  float epsilon_;
  std::optional<Value> pending_;
};

// A step of a post-norm transformer: LayerNorm(stream + branch).
Value post_norm(Graph& graph, Value stream, std::optional<Value> branch, const std::string& name,
                float epsilon);

// Normalises each head alone, with one weight for all of them.
Value head_rms_norm(Graph& graph, Value heads, const std::string& name, int64_t head_size, float epsilon);

}  // namespace troupe
