// OLMo 2 and 3: a branch's output is normalised and its input is not, and queries and keys have one norm over
// all heads. Three in four of OLMo 3's layers have a window.
#include "model/families/config_fields.hpp"
#include "model/families/decoder.hpp"
#include "model/families/families.hpp"
#include "model/families/rope_config.hpp"
#include "model/families/self_attention.hpp"
#include "model/layers/mlp.hpp"

namespace troupe {
namespace {

struct Olmo {
  explicit Olmo(const ModelConfig& config)
      : decoder(config),
        attention(config),
        intermediate_size(config.size("intermediate_size")),
        windows(decoder.layers) {
    config.require("hidden_act", R"("silu")");
    attention.input_bias = attention.output_bias = config.flag("attention_bias", false);
    attention.norms = SelfAttention::Norms::all_heads;
    attention.norm = decoder.norm;
  }

  Head operator()(Graph& graph) const {
    const TokenTable embedding = decoder.begin(graph);
    Residual x(embed(graph, embedding, decoder.padding_id), decoder.norm);
    const Value full_angles = rope_angles(graph, full_rope);
    const Value sliding_angles = sliding_rope ? rope_angles(graph, *sliding_rope) : full_angles;

    SelfAttention attend_in_layer = attention;
    for (int64_t layer = 0; layer < decoder.layers; ++layer) {
      const std::string block = decoder.begin_block(graph, layer);
      attend_in_layer.style.window = windows[layer];
      const Value attended =
          attend_in_layer(graph, x.stream(graph), windows[layer] > 0 ? sliding_angles : full_angles, block);
      x.add(row_norm(graph, attended, block + "post_attention_layernorm", decoder.norm));
      const Value mixed =
          gated_mlp(graph, x.stream(graph), block + "mlp", intermediate_size, kernel::Function::silu);
      x.add(row_norm(graph, mixed, block + "post_feedforward_layernorm", decoder.norm));
    }
    return decoder.finish(graph, embedding, x);
  }

  Decoder decoder;
  SelfAttention attention;
  int64_t intermediate_size;
  std::vector<int64_t> windows;
  RopeFrequencies full_rope;
  std::optional<RopeFrequencies> sliding_rope;
};

Body make_olmo2(const ModelConfig& config) {
  Olmo olmo(config);
  olmo.full_rope = read_rope_frequencies(config, olmo.attention.heads.size);
  return olmo;
}

Body make_olmo3(const ModelConfig& config) {
  Olmo olmo(config);
  olmo.full_rope = read_rope_of_kind(config, olmo.attention.heads.size, "full_attention", "rope_theta", true);
  olmo.sliding_rope =
      read_rope_of_kind(config, olmo.attention.heads.size, "sliding_attention", "rope_theta", false);
  const std::vector<bool> slides = read_sliding_layers(config, [](int64_t layer) { return layer % 4 != 3; });
  for (int64_t layer = 0; layer < olmo.decoder.layers; ++layer)
    olmo.windows[layer] = slides[layer] ? require_window(config) : 0;
  return olmo;
}

}  // namespace

Families olmo_families() {
  return {{.model_type = "olmo2",
           .architectures = {"Olmo2ForCausalLM"},
           .classifier = "Olmo2ForSequenceClassification",
           .make = make_olmo2,
           .defaults = R"({"rms_norm_eps": 1e-5, "pad_token_id": 1})",
           .has_llama_rope = true},
          {.model_type = "olmo3",
           .architectures = {"Olmo3ForCausalLM"},
           .classifier = "Olmo3ForSequenceClassification",
           .make = make_olmo3,
           .defaults =
               R"({"rms_norm_eps": 1e-5, "pad_token_id": 1, "sliding_window": 4096, "rope_theta": 5e5})"}};
}

}  // namespace troupe
