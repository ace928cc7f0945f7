// Mistral: Llama with a sliding window. Mixtral also has experts in the place of the MLP.
#include "model/families/config_fields.hpp"
#include "model/families/families.hpp"
#include "model/families/llama.hpp"

namespace troupe {
namespace {

Llama read_mistral(const ModelConfig& config) {
  if (config.has("layer_types"))
    config.refuse("layer_types", "troupe supports Mistral with one kind of layer");
  Llama mistral(config);
  for (Llama::Block& block : mistral.blocks) block.attention.style.window = read_window(config);
  return mistral;
}

Body make_mistral(const ModelConfig& config) { return read_mistral(config); }

Body make_mixtral(const ModelConfig& config) {
  Llama mixtral = read_mistral(config);
  Experts experts = read_experts(config, "intermediate_size");
  experts.gate = "w1";
  experts.up = "w3";
  experts.down = "w2";
  const Router router = read_router(config, experts);
  for (int64_t layer = 0; layer < mixtral.decoder.layers; ++layer) {
    mixtral.blocks[layer].feed_forward = [=](Graph& graph, Value input, const std::string& block) {
      const Value logits =
          token_linear(graph, input, block + "block_sparse_moe.gate", experts.count, {.is_router = true});
      return mix_experts(graph, input, route(graph, logits, router, layer),
                         block + "block_sparse_moe.experts", experts);
    };
  }
  return mixtral;
}

}  // namespace

Families mistral_families() {
  return {{.model_type = "mistral",
           .architectures = {"MistralForCausalLM"},
           .classifier = "MistralForSequenceClassification",
           .make = make_mistral,
           .defaults = R"({"num_key_value_heads": 8, "sliding_window": 4096})",
           .has_llama_rope = true},
          {.model_type = "mixtral",
           .architectures = {"MixtralForCausalLM"},
           .classifier = "MixtralForSequenceClassification",
           .make = make_mixtral,
           .defaults = R"({"num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
                            "num_experts": 8, "num_experts_per_tok": 2})",
           .has_llama_rope = true}};
}

}  // namespace troupe
