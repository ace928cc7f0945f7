// Fields of config.json that several families read alike. All throw InputError.
#pragma once

#include <functional>

#include "model/layers/attention.hpp"
#include "model/layers/experts.hpp"
#include "model/model_config.hpp"

namespace troupe {

// A key that only a job's own copy of a config has: a list of the one id, or of none, that takes the place of
// pad_token_id for the embedding.
inline constexpr const char* embedding_padding_key = "troupe_embedding_padding";

std::optional<int64_t> read_padding_id(const ModelConfig& config, std::optional<int64_t> fallback = {});

kernel::Function read_activation(const ModelConfig& config, const std::string& key,
                                 const std::string& fallback);

// Heads that divide the hidden size, each with a key and a value of its own.
Heads read_plain_heads(const ModelConfig& config, const std::string& key, int64_t hidden_size);

// Heads of an even size, which may share their keys and values.
Heads read_heads(const ModelConfig& config);

// For each layer, whether layer_types gives it the `kind` and not full_attention.
std::vector<bool> read_layers_of_kind(const ModelConfig& config, const std::string& kind,
                                      const std::function<bool(int64_t layer)>& by_default);
std::vector<bool> read_sliding_layers(const ModelConfig& config,
                                      const std::function<bool(int64_t layer)>& by_default);

// sliding_window, which read_window() lets be absent, and then gives zero.
int64_t require_window(const ModelConfig& config);
int64_t read_window(const ModelConfig& config);

// Their number is under num_experts or num_local_experts.
Experts read_experts(const ModelConfig& config, const std::string& width_key);
Router read_router(const ModelConfig& config, const Experts& experts,
                   const std::string& choices_key = "num_experts_per_tok");

}  // namespace troupe
