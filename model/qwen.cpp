#include "model/qwen.hpp"

#include "model/llama.hpp"

namespace troupe {
namespace {

// A window applies only from max_window_layers on, so many configs name one that no layer uses.
void refuse_sliding_window(const ModelConfig& config, int64_t layers) {
  constexpr std::string_view reason = "troupe supports only full attention, in every layer";
  for (const std::string& type : config.texts("layer_types")) {
    if (type != "full_attention") config.refuse("layer_types", reason);
  }
  if (config.has("layer_types") || !config.flag("use_sliding_window", false)) return;
  const std::vector<int64_t> first_windowed = config.integers("max_window_layers");
  if ((first_windowed.empty() ? 28 : first_windowed[0]) < layers) config.refuse("use_sliding_window", reason);
}

}  // namespace

Model make_qwen2(const ModelConfig& config) {
  Llama qwen(config, {.key_value_heads = 32});
  refuse_sliding_window(config, qwen.layers);
  qwen.query_key_value_bias = true;
  return qwen;
}

Model make_qwen3(const ModelConfig& config) {
  Llama qwen(config, {.key_value_heads = 32, .head_size = 128});
  refuse_sliding_window(config, qwen.layers);
  qwen.query_key_value_bias = qwen.output_bias = config.flag("attention_bias", false);
  qwen.query_key_norm = true;
  return qwen;
}

}  // namespace troupe
