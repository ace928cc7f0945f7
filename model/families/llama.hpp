// The Llama decoder, which other families vary.
#pragma once

#include "model/layers/attention.hpp"
#include "model/layers/head.hpp"
#include "model/model_config.hpp"

namespace troupe {

struct Llama {
  // What a family assumes where config.json is silent, if not what Llama does.
  struct Defaults {
    std::optional<int64_t> key_value_heads;
    std::optional<int64_t> head_size;
  };

  // Reads the fields that all the families share. Throws InputError.
  Llama(const ModelConfig& config, const Defaults& defaults);

  // Gives a layer the config's sliding_window: 4096 if that is absent, and none if it is null.
  void set_window(const ModelConfig& config, int64_t layer);

  // The forward function.
  Head operator()(Graph& graph) const;

  int64_t vocabulary_size;
  int64_t hidden_size;
  int64_t intermediate_size;
  int64_t layers;
  Heads heads;
  float epsilon;
  bool tied;
  bool causal;
  double attention_dropout;
  std::optional<int64_t> padding_id;
  RopeFrequencies rope;

  bool query_key_value_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool query_key_norm = false;
  std::vector<int64_t> windows;  // Of each layer's attention; 0 for none.

 private:
  Value self_attention(Graph& graph, Value input, Value angles, const std::string& name,
                       int64_t window) const;
};

}  // namespace troupe
