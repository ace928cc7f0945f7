// Qwen2 (and 2.5) and Qwen3: Llama with other biases, and for Qwen3 a norm on each query and key head.
#include "model/families/families.hpp"
#include "model/families/llama.hpp"

namespace troupe {
namespace {

// A window applies only from max_window_layers on, so many configs name one that no layer uses.
void set_windows(Llama& qwen, const ModelConfig& config) {
  const std::vector<std::string> types = config.texts("layer_types");
  if (!types.empty() && std::ssize(types) < qwen.layers)
    config.refuse("layer_types", "it must name every layer");
  const std::vector<int64_t> first_windowed = config.integers("max_window_layers");
  const bool uses_window = config.flag("use_sliding_window", false);
  for (int64_t layer = 0; layer < qwen.layers; ++layer) {
    if (types.empty()) {
      if (uses_window && layer >= (first_windowed.empty() ? 28 : first_windowed[0]))
        qwen.set_window(config, layer);
    } else if (types[layer] == "sliding_attention" && uses_window) {
      qwen.set_window(config, layer);
    } else if (types[layer] != "full_attention") {
      config.refuse("layer_types",
                    "troupe supports full_attention, and with use_sliding_window sliding_attention");
    }
  }
}

}  // namespace

Body make_qwen2(const ModelConfig& config) {
  Llama qwen(config, {.key_value_heads = 32});
  set_windows(qwen, config);
  qwen.query_key_value_bias = true;
  return qwen;
}

Body make_qwen3(const ModelConfig& config) {
  Llama qwen(config, {.key_value_heads = 32, .head_size = 128});
  set_windows(qwen, config);
  qwen.query_key_value_bias = qwen.output_bias = config.flag("attention_bias", false);
  qwen.query_key_norm = true;
  return qwen;
}

}  // namespace troupe
