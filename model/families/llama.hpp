// The Llama decoder, which other families vary.
#pragma once

#include "model/families/decoder.hpp"
#include "model/families/rope_config.hpp"
#include "model/families/self_attention.hpp"

namespace troupe {

struct Llama {
  struct Block {
    SelfAttention attention;
    FeedForward feed_forward;
    bool rotates = true;
  };

  // Reads the fields that all the families share. Throws InputError.
  explicit Llama(const ModelConfig& config, Rotation rotation = Rotation::whole_head);

  // Heeds attention_bias and mlp_bias, as not all families do.
  static Llama with_biases(const ModelConfig& config);

  // The forward function.
  Head operator()(Graph& graph) const;

  Decoder decoder;
  std::vector<Block> blocks;
  RopeFrequencies rope;
  double embedding_scale = 1;
  double branch_scale = 1;
  double branch_dropout = 0;
};

}  // namespace troupe
