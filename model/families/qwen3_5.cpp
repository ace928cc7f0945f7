// Qwen3.5: three in four layers are gated DeltaNets, and the others have Qwen3's attention with a gate on its
// output. Norms multiply by 1 + weight. Its mixture of experts has one more expert, which all tokens share.
#include <fmt/core.h>

#include "model/families/config_fields.hpp"
#include "model/families/decoder.hpp"
#include "model/families/families.hpp"
#include "model/families/rope_config.hpp"
#include "model/families/self_attention.hpp"
#include "model/layers/arithmetic.hpp"
#include "model/layers/delta_net.hpp"
#include "model/layers/mlp.hpp"

namespace troupe {
namespace {

struct Qwen35 {
  explicit Qwen35(const ModelConfig& config)
      : decoder(config, NormKind::rms_plus_one),
        attention(config),
        rope(read_rope_frequencies(config, attention.heads.size, Rotation::partial)),
        linear{config.size("linear_num_key_heads", 16),  config.size("linear_num_value_heads", 32),
               config.size("linear_key_head_dim", 128),  config.size("linear_value_head_dim", 128),
               config.size("linear_conv_kernel_dim", 4), decoder.norm.epsilon},
        is_linear(read_layers_of_kind(config, "linear_attention", [&](int64_t layer) {
          return (layer + 1) % config.size("full_attention_interval", 4) != 0;
        })) {
    config.require("hidden_act", R"("silu")");
    config.require("is_causal", "true");
    config.require("attn_output_gate", "true");
    config.require("mlp_only_layers", "[]");
    if (linear.value_heads % linear.key_heads != 0)
      config.refuse("linear_num_key_heads",
                    fmt::format("it must divide linear_num_value_heads {}", linear.value_heads));
    attention.input_bias = attention.output_bias = config.flag("attention_bias", false);
    attention.norms = SelfAttention::Norms::each_head;
    attention.norm = decoder.norm;
    attention.has_gate = true;
  }

  // Text has the same position along all three of mrope_section's axes, so RoPE is the plain one.
  Head operator()(Graph& graph) const {
    const TokenTable embedding = decoder.begin(graph);
    Residual x(embed(graph, embedding, decoder.padding_id), decoder.norm);
    const Value angles = rope_angles(graph, rope);

    for (int64_t layer = 0; layer < decoder.layers; ++layer) {
      const std::string block = decoder.begin_block(graph, layer);
      const Value input = x.norm(graph, block + "input_layernorm");
      x.add(is_linear[layer] ? delta_net(graph, input, block + "linear_attn", linear)
                             : attention(graph, input, angles, block));
      x.add(feed_forwards[layer](graph, x.norm(graph, block + "post_attention_layernorm"), block));
    }
    return decoder.finish(graph, embedding, x);
  }

  Decoder decoder;
  SelfAttention attention;
  RopeFrequencies rope;
  DeltaNet linear;
  std::vector<bool> is_linear;
  std::vector<FeedForward> feed_forwards;
};

Body make_qwen3_5(const ModelConfig& config) {
  Qwen35 qwen(config);
  qwen.feed_forwards.assign(qwen.decoder.layers, dense_feed_forward(config.size("intermediate_size", 12288)));
  return qwen;
}

Body make_qwen3_5_moe(const ModelConfig& config) {
  Qwen35 qwen(config);
  const Experts experts = read_experts(config, "moe_intermediate_size");
  const Router router = read_router(config, experts);
  const int64_t shared_width = config.size("shared_expert_intermediate_size", 512);
  for (int64_t layer = 0; layer < qwen.decoder.layers; ++layer) {
    qwen.feed_forwards.emplace_back([=](Graph& graph, Value input, const std::string& block) {
      const Value logits = token_linear(graph, input, block + "mlp.gate", experts.count, {.is_router = true});
      const Value routed =
          mix_experts(graph, input, route(graph, logits, router, layer), block + "mlp.experts", experts);
      const Value shared =
          gated_mlp(graph, input, block + "mlp.shared_expert", shared_width, kernel::Function::silu);
      const Value gate = activate(graph, token_linear(graph, input, block + "mlp.shared_expert_gate", 1),
                                  kernel::Function::sigmoid);
      return plus(graph, routed, times_rows(graph, shared, gate));
    });
  }
  return qwen;
}

constexpr std::string_view qwen3_5_defaults = R"({
    "vocab_size": 248320, "hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 16,
    "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 32768, "partial_rotary_factor": 0.25})";

constexpr std::string_view qwen3_5_moe_defaults = R"({
    "vocab_size": 248320, "hidden_size": 2048, "num_hidden_layers": 40, "num_attention_heads": 16,
    "num_key_value_heads": 2, "head_dim": 256, "max_position_embeddings": 32768, "partial_rotary_factor": 0.25,
    "moe_intermediate_size": 512, "num_experts": 256, "num_experts_per_tok": 8})";

}  // namespace

Families qwen3_5_families() {
  const Family dense{.model_type = "qwen3_5_text",
                     .architectures = {"Qwen3_5ForCausalLM"},
                     .classifier = "Qwen3_5TextForSequenceClassification",
                     .make = make_qwen3_5,
                     .lora_targets = {"q_proj", "v_proj", "in_proj_qkv"},
                     .defaults = qwen3_5_defaults};
  const Family sparse{.model_type = "qwen3_5_moe_text",
                      .architectures = {"Qwen3_5MoeForCausalLM"},
                      .classifier = "Qwen3_5MoeTextForSequenceClassification",
                      .make = make_qwen3_5_moe,
                      .lora_targets = dense.lora_targets,
                      .defaults = qwen3_5_moe_defaults};
  return {dense,
          dense.wrapped("qwen3_5", "Qwen3_5ForConditionalGeneration", "Qwen3_5ForSequenceClassification"),
          sparse,
          sparse.wrapped("qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration",
                         "Qwen3_5MoeForSequenceClassification")};
}

}  // namespace troupe
