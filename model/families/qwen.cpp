// Qwen2 (and 2.5) and Qwen3: Llama with other biases, and for Qwen3 a norm on each query and key head.
// Qwen3-MoE has experts in the place of the MLP.
#include <algorithm>

#include "model/families/config_fields.hpp"
#include "model/families/families.hpp"
#include "model/families/llama.hpp"

namespace troupe {
namespace {

// A window applies only from max_window_layers on, so many configs name one that no layer uses.
void set_windows(Llama& qwen, const ModelConfig& config) {
  const std::vector<int64_t> first_windowed = config.integers("max_window_layers");
  const bool uses_window = config.flag("use_sliding_window", false);
  const std::vector<bool> slides = read_sliding_layers(config, [&](int64_t layer) {
    return uses_window && layer >= (first_windowed.empty() ? 28 : first_windowed[0]);
  });
  for (int64_t layer = 0; layer < qwen.decoder.layers; ++layer) {
    if (!slides[layer]) continue;
    if (!uses_window) config.refuse("layer_types", "sliding_attention needs use_sliding_window");
    qwen.blocks[layer].attention.style.window = read_window(config);
  }
}

Llama read_qwen3(const ModelConfig& config) {
  Llama qwen(config);
  for (Llama::Block& block : qwen.blocks) {
    block.attention.input_bias = block.attention.output_bias = config.flag("attention_bias", false);
    block.attention.norms = SelfAttention::Norms::each_head;
    block.attention.norm = qwen.decoder.norm;
  }
  return qwen;
}

Body make_qwen2(const ModelConfig& config) {
  Llama qwen(config);
  set_windows(qwen, config);
  for (Llama::Block& block : qwen.blocks) block.attention.input_bias = true;
  return qwen;
}

Body make_qwen3(const ModelConfig& config) {
  Llama qwen = read_qwen3(config);
  set_windows(qwen, config);
  return qwen;
}

Body make_qwen3_moe(const ModelConfig& config) {
  Llama qwen = read_qwen3(config);
  const Experts experts = read_experts(config, "moe_intermediate_size");
  Router router = read_router(config, experts);
  router.renormalises = config.flag("norm_topk_prob", false);
  const std::vector<int64_t> dense_layers = config.integers("mlp_only_layers");
  for (int64_t layer = 0; layer < qwen.decoder.layers; ++layer) {
    if (config.flag("use_sliding_window", false))
      qwen.blocks[layer].attention.style.window = read_window(config);
    if (std::ranges::count(dense_layers, layer) > 0 ||
        (layer + 1) % config.size("decoder_sparse_step", 1) != 0)
      continue;
    qwen.blocks[layer].feed_forward = [=](Graph& graph, Value input, const std::string& block) {
      const Value logits = token_linear(graph, input, block + "mlp.gate", experts.count, {.is_router = true});
      return mix_experts(graph, input, route(graph, logits, router, layer), block + "mlp.experts", experts);
    };
  }
  return qwen;
}

}  // namespace

Families qwen_families() {
  return {{.model_type = "qwen2",
           .architectures = {"Qwen2ForCausalLM"},
           .classifier = "Qwen2ForSequenceClassification",
           .make = make_qwen2,
           .defaults = R"({"num_key_value_heads": 32, "sliding_window": 4096})",
           .has_llama_rope = true},
          {.model_type = "qwen3",
           .architectures = {"Qwen3ForCausalLM"},
           .classifier = "Qwen3ForSequenceClassification",
           .make = make_qwen3,
           .defaults = R"({"num_key_value_heads": 32, "head_dim": 128, "sliding_window": 4096})",
           .has_llama_rope = true},
          {.model_type = "qwen3_moe",
           .architectures = {"Qwen3MoeForCausalLM"},
           .classifier = "Qwen3MoeForSequenceClassification",
           .make = make_qwen3_moe,
           .defaults = R"({"num_key_value_heads": 4, "sliding_window": 4096, "intermediate_size": 6144,
                            "moe_intermediate_size": 768, "num_experts": 128, "num_experts_per_tok": 8})",
           .has_llama_rope = true}};
}

}  // namespace troupe
