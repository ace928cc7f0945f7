#include "model/families/llama.hpp"

#include "model/families/families.hpp"
#include "model/layers/arithmetic.hpp"
#include "model/layers/dropout.hpp"

namespace troupe {

Llama::Llama(const ModelConfig& config, Rotation rotation)
    : decoder(config),
      blocks(decoder.layers, {SelfAttention(config), dense_feed_forward(config.size("intermediate_size"))}),
      rope(read_rope_frequencies(config, blocks[0].attention.heads.size, rotation)) {
  config.require("hidden_act", R"("silu")");
}

Llama Llama::with_biases(const ModelConfig& config) {
  Llama llama(config);
  for (Block& block : llama.blocks) {
    block.attention.input_bias = block.attention.output_bias = config.flag("attention_bias", false);
    block.feed_forward = dense_feed_forward(config.size("intermediate_size"), kernel::Function::silu,
                                            {config.flag("mlp_bias", false)});
  }
  return llama;
}

Head Llama::operator()(Graph& graph) const {
  const TokenTable embedding = decoder.begin(graph);
  Residual x(times(graph, embed(graph, embedding, decoder.padding_id), embedding_scale), decoder.norm);
  const Value angles = rope_angles(graph, rope);
  const auto add_branch = [&](Value output) {
    x.add(times(graph, branch_dropout > 0 ? dropout(graph, output, branch_dropout) : output, branch_scale));
  };

  for (int64_t layer = 0; layer < decoder.layers; ++layer) {
    const auto& [attention, feed_forward, rotates] = blocks[layer];
    const std::string block = decoder.begin_block(graph, layer);
    add_branch(attention(graph, x.norm(graph, block + "input_layernorm"),
                         rotates ? std::optional(angles) : std::nullopt, block));
    add_branch(feed_forward(graph, x.norm(graph, block + "post_attention_layernorm"), block));
  }
  return decoder.finish(graph, embedding, x);
}

Families llama_families() {
  return {{.model_type = "llama",
           .architectures = {"LlamaForCausalLM"},
           .classifier = "LlamaForSequenceClassification",
           .make = [](const ModelConfig& config) -> Body { return Llama::with_biases(config); },
           .has_llama_rope = true}};
}

}  // namespace troupe
