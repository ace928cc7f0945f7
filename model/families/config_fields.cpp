#include "model/families/config_fields.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace troupe {

std::optional<int64_t> read_padding_id(const ModelConfig& config, std::optional<int64_t> fallback) {
  const std::vector<int64_t> ids = config.integers("pad_token_id");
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

std::vector<std::string> read_labels(const ModelConfig& config) {
  const ModelConfig names = config.section("id2label");
  std::vector<std::string> labels(names.json().empty() ? config.size("num_labels", 2) : names.json().size());
  for (size_t id = 0; id < labels.size(); ++id) {
    const std::string key = std::to_string(id);
    if (names.json().empty()) {
      labels[id] = "LABEL_" + key;
    } else {
      labels[id] =
          names.has(key) && names.json().at(key).is_number() ? names.json().at(key).dump() : names.text(key);
    }
  }
  return labels;
}

ModelConfig with_labels(const ModelConfig& config, const std::vector<std::string>& labels) {
  Json changes{{"id2label", Json::object()}, {"label2id", Json::object()}};
  for (size_t id = 0; id < labels.size(); ++id) {
    changes["id2label"][std::to_string(id)] = labels[id];
    changes["label2id"][labels[id]] = id;
  }
  if (config.has("num_labels")) changes["num_labels"] = labels.size();
  return config.with(changes);
}

}  // namespace troupe
