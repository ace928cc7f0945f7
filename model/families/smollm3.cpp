// SmolLM3: Llama in which some layers have no positions.
#include "model/families/config_fields.hpp"
#include "model/families/families.hpp"
#include "model/families/llama.hpp"

namespace troupe {
namespace {

Body make_smollm3(const ModelConfig& config) {
  Llama smol = Llama::with_biases(config);
  // Despite the name, a 1 means that the layer has RoPE.
  const std::vector<int64_t> listed = config.integers("no_rope_layers");
  if (!listed.empty() && std::ssize(listed) < config.uncut_layers())
    config.refuse("no_rope_layers", "it must name every layer");
  const auto rotates = [&](int64_t layer) {
    return listed.empty() ? (layer + 1) % config.size("no_rope_layer_interval", 4) != 0 : listed[layer] != 0;
  };
  const int64_t window = config.flag("use_sliding_window", false) ? read_window(config) : 0;
  const std::vector<bool> slides =
      read_sliding_layers(config, [&](int64_t layer) { return window > 0 && !rotates(layer); });
  for (int64_t layer = 0; layer < smol.decoder.layers; ++layer) {
    if (slides[layer] && window == 0)
      config.refuse("layer_types", "sliding_attention needs use_sliding_window and sliding_window");
    smol.blocks[layer].rotates = rotates(layer);
    smol.blocks[layer].attention.style.window = slides[layer] ? window : 0;
  }
  return smol;
}

}  // namespace

Families smollm3_families() {
  return {{.model_type = "smollm3",
           .architectures = {"SmolLM3ForCausalLM"},
           .classifier = "SmolLM3ForSequenceClassification",
           .make = make_smollm3,
           .defaults = R"({"num_key_value_heads": 4, "rope_theta": 2e6, "tie_word_embeddings": true,
                            "pad_token_id": 128004})",
           .has_llama_rope = true}};
}

}  // namespace troupe
