// Gemma 2 and 3: each branch is normalised at both ends, by 1 + weight, and most layers have a window. Gemma
// 2 caps its scores and logits, and Gemma 3 normalises its queries and keys instead.
#include <algorithm>
#include <cmath>

#include "model/families/config_fields.hpp"
#include "model/families/decoder.hpp"
#include "model/families/families.hpp"
#include "model/families/rope_config.hpp"
#include "model/families/self_attention.hpp"
#include "model/layers/mlp.hpp"

namespace troupe {
namespace {

struct Gemma {
  Gemma(const ModelConfig& config, int64_t full_layer_period)
      : decoder(config, NormKind::rms_plus_one),
        attention(config),
        intermediate_size(config.size("intermediate_size")),
        activation(read_activation(config, "hidden_activation", "gelu_pytorch_tanh")),
        slides(
            read_sliding_layers(config, [=](int64_t layer) { return (layer + 1) % full_layer_period != 0; })),
        window(std::ranges::count(slides, true) > 0 ? require_window(config) : 0) {
    config.require("use_bidirectional_attention", "false");
    attention.input_bias = attention.output_bias = config.flag("attention_bias", false);
    attention.style.scale = 1 / std::sqrt(config.number("query_pre_attn_scalar", 256));
    decoder.logit_cap = config.amount("final_logit_softcapping", 0);
  }

  Head operator()(Graph& graph) const {
    const TokenTable embedding = decoder.begin(graph);
    Residual x(embed_scaled(graph, embedding, decoder.padding_id, decoder.hidden_size), decoder.norm);
    const Value full_angles = rope_angles(graph, full_rope);
    const Value sliding_angles = sliding_rope ? rope_angles(graph, *sliding_rope) : full_angles;

    SelfAttention attend_in_layer = attention;
    for (int64_t layer = 0; layer < decoder.layers; ++layer) {
      const std::string block = decoder.begin_block(graph, layer);
      attend_in_layer.style.window = slides[layer] ? window : 0;
      const Value attended = attend_in_layer(graph, x.norm(graph, block + "input_layernorm"),
                                             slides[layer] ? sliding_angles : full_angles, block);
      x.add(row_norm(graph, attended, block + "post_attention_layernorm", decoder.norm));
      const Value mixed = gated_mlp(graph, x.norm(graph, block + "pre_feedforward_layernorm"), block + "mlp",
                                    intermediate_size, activation);
      x.add(row_norm(graph, mixed, block + "post_feedforward_layernorm", decoder.norm));
    }
    return decoder.finish(graph, embedding, x);
  }

  Decoder decoder;
  SelfAttention attention;
  int64_t intermediate_size;
  kernel::Function activation;
  std::vector<bool> slides;
  int64_t window;
  RopeFrequencies full_rope;
  std::optional<RopeFrequencies> sliding_rope;
};

Body make_gemma2(const ModelConfig& config) {
  Gemma gemma(config, 2);
  gemma.attention.style.cap = config.amount("attn_logit_softcapping", 0);
  gemma.full_rope = read_rope_frequencies(config, gemma.attention.heads.size);
  return gemma;
}

// As in transformers, no score is capped, and beside a vision tower no logit either.
Body make_gemma3(const ModelConfig& config) {
  Gemma gemma(config, config.size("sliding_window_pattern", 6));
  if (family_of(config).is_wrapper) gemma.decoder.logit_cap = 0;
  gemma.attention.norms = SelfAttention::Norms::each_head;
  gemma.attention.norm = gemma.decoder.norm;
  const int64_t head_size = gemma.attention.heads.size;
  gemma.full_rope = read_rope_of_kind(config, head_size, "full_attention", "rope_theta", true);
  gemma.sliding_rope =
      read_rope_of_kind(config, head_size, "sliding_attention", "rope_local_base_freq", false);
  return gemma;
}

constexpr std::string_view gemma2_defaults = R"({
    "vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
    "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "pad_token_id": 0,
    "tie_word_embeddings": true, "max_position_embeddings": 8192, "sliding_window": 4096,
    "final_logit_softcapping": 30, "attn_logit_softcapping": 50})";

constexpr std::string_view gemma3_defaults = R"({
    "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
    "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "pad_token_id": 0,
    "tie_word_embeddings": true, "max_position_embeddings": 131072, "sliding_window": 4096,
    "rope_theta": 1e6, "rope_local_base_freq": 1e4})";

}  // namespace

Families gemma_families() {
  const Family gemma3{.model_type = "gemma3_text",
                      .architectures = {"Gemma3ForCausalLM"},
                      .classifier = "Gemma3TextForSequenceClassification",
                      .make = make_gemma3,
                      .defaults = gemma3_defaults};
  return {{.model_type = "gemma2",
           .architectures = {"Gemma2ForCausalLM"},
           .classifier = "Gemma2ForSequenceClassification",
           .make = make_gemma2,
           .defaults = gemma2_defaults,
           .has_llama_rope = true},
          gemma3,
          gemma3.wrapped("gemma3", "Gemma3ForConditionalGeneration", "Gemma3ForSequenceClassification")};
}

}  // namespace troupe
