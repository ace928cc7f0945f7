// The attention block of the Llama kind, with the options that its descendants have added.
#pragma once

#include "model/layers/attention.hpp"
#include "model/layers/norm.hpp"
#include "model/model_config.hpp"

namespace troupe {

struct SelfAttention {
  enum class Norms { none, each_head, all_heads };

  // Reads the heads, the dropout and is_causal. Throws InputError.
  explicit SelfAttention(const ModelConfig& config);

  // split_tokens -> split_tokens, by the module self_attn of a block. Without angles nothing is rotated.
  Value operator()(Graph& graph, Value input, std::optional<Value> angles, const std::string& block) const;

  Heads heads;
  AttentionStyle style;
  bool input_bias = false;
  bool output_bias = false;
  Norms norms = Norms::none;  // Of queries and keys.
  NormStyle norm;
  bool is_fused = false;  // qkv_proj has all queries, then all keys, then all values.
  bool has_gate = false;  // q_proj has a gate on the output after each head's query.
  bool has_sinks = false;

 private:
  std::vector<Projection> projections(const HeadFeatures& features, const std::string& name) const;
  Value normalise(Graph& graph, Value input, const std::string& name, Features features) const;
};

}  // namespace troupe
