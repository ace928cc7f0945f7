// What the decoders of the Llama kind share: their two ends, and the names of their modules.
#pragma once

#include "model/families/classifier.hpp"
#include "model/layers/head.hpp"
#include "model/layers/norm.hpp"
#include "model/model_config.hpp"

namespace troupe {

// A block's second branch, from its input. It is given the block's name, such as "model.layers.3.".
using FeedForward = std::function<Value(Graph&, Value input, const std::string& block)>;

// gate_proj, up_proj and down_proj in the module `mlp`.
FeedForward dense_feed_forward(int64_t intermediate_size, kernel::Function function = kernel::Function::silu,
                               LinearStyle style = {});

// Gemma's embeddings: times the square root of `size`, which is first rounded to the weights' type.
Value embed_scaled(Graph& graph, const TokenTable& table, std::optional<int64_t> padding_id, int64_t size);

struct Decoder {
  // Throws InputError.
  explicit Decoder(const ModelConfig& config, NormKind norm_kind = NormKind::rms);

  // Each begins a unit. begin_block() returns the block's name.
  TokenTable begin(Graph& graph) const;
  std::string begin_block(Graph& graph, int64_t layer) const;

  // The final norm, and the head over the vocabulary or a classifier's.
  Head finish(Graph& graph, const TokenTable& embedding, Residual& stream) const;

  std::string name;  // Such as "model.".
  int64_t vocabulary_size;
  int64_t hidden_size;
  int64_t layers;
  NormStyle norm;
  bool tied;
  std::optional<int64_t> padding_id;
  std::optional<Classifier> classifier;
  double logit_scale = 1;
  double logit_cap = 0;
};

}  // namespace troupe
