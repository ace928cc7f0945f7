#include "model/families/config_fields.hpp"

#include <fmt/core.h>

#include "model/families/families.hpp"

namespace troupe {

std::optional<int64_t> read_padding_id(const ModelConfig& config, std::optional<int64_t> fallback) {
  const std::vector<int64_t> ids =
      config.integers(config.has(embedding_padding_key) ? embedding_padding_key : "pad_token_id");
  if (ids.empty()) return config.is_null("pad_token_id") ? std::nullopt : fallback;
  const int64_t size = config.size("vocab_size");
  if (ids.size() > 1 || !Range{-size, size}.contains(ids[0]))
    config.refuse("pad_token_id", fmt::format("it must be one id below vocab_size {}", size));
  return (ids[0] + size) % size;
}

kernel::Function read_activation(const ModelConfig& config, const std::string& key,
                                 const std::string& fallback) {
  const std::string name = config.text(key, fallback);
  if (name == "gelu") return kernel::Function::gelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast")
    return kernel::Function::gelu_tanh;
  if (name == "relu") return kernel::Function::relu;
  config.refuse(key, "troupe supports gelu, gelu_new, gelu_pytorch_tanh, gelu_fast and relu");
}

Heads read_plain_heads(const ModelConfig& config, const std::string& key, int64_t hidden_size) {
  const int64_t heads = config.size(key);
  if (hidden_size % heads != 0)
    config.refuse(key, fmt::format("it must divide the hidden size {}", hidden_size));
  return {heads, heads, hidden_size / heads};
}

Heads read_heads(const ModelConfig& config) {
  const int64_t query = config.size("num_attention_heads");
  const Heads heads{query, config.size("num_key_value_heads", query),
                    config.size("head_dim", config.size("hidden_size") / query)};
  if (query % heads.key_value != 0)
    config.refuse("num_key_value_heads", fmt::format("it must divide num_attention_heads {}", query));
  if (heads.size == 0 || heads.size % 2 != 0)
    config.refuse("head_dim", fmt::format("rotary positions need an even head size, not {}", heads.size));
  return heads;
}

std::vector<bool> read_layers_of_kind(const ModelConfig& config, const std::string& kind,
                                      const std::function<bool(int64_t layer)>& by_default) {
  const std::vector<std::string> types = config.texts("layer_types");
  std::vector<bool> are_of_kind(config.uncut_layers());
  if (!types.empty() && types.size() < are_of_kind.size())
    config.refuse("layer_types", "it must name every layer");
  for (int64_t layer = 0; layer < std::ssize(are_of_kind); ++layer) {
    if (!types.empty() && types[layer] != kind && types[layer] != "full_attention")
      config.refuse("layer_types", fmt::format("troupe supports full_attention and {} in this model", kind));
    are_of_kind[layer] = types.empty() ? by_default(layer) : types[layer] == kind;
  }
  return are_of_kind;
}

std::vector<bool> read_sliding_layers(const ModelConfig& config,
                                      const std::function<bool(int64_t layer)>& by_default) {
  return read_layers_of_kind(config, "sliding_attention", by_default);
}

int64_t read_window(const ModelConfig& config) {
  return config.has("sliding_window") ? require_window(config) : 0;
}

int64_t require_window(const ModelConfig& config) {
  if (!config.flag("is_causal", true))
    config.refuse("is_causal", "troupe supports a decoder's sliding window only in causal attention");
  return config.size("sliding_window");
}

Experts read_experts(const ModelConfig& config, const std::string& width_key) {
  constexpr int64_t most_experts = 512;
  const std::string key = config.has("num_local_experts") ? "num_local_experts" : "num_experts";
  if (config.size(key) > most_experts)
    config.refuse(key, fmt::format("the limit is {} experts", most_experts));
  return {config.size(key), config.size(width_key)};
}

Router read_router(const ModelConfig& config, const Experts& experts, const std::string& choices_key) {
  config.require("router_jitter_noise", "0");
  if (config.size(choices_key) > experts.count)
    config.refuse(choices_key, fmt::format("the model has only {} experts", experts.count));
  return {.choices = config.size(choices_key),
          .balance_weight = config.flag("output_router_logits", false) && !is_classifier(config)
                                ? config.amount("router_aux_loss_coef", 0.001)
                                : 0};
}

}  // namespace troupe
