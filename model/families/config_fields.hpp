// Fields of config.json that several families read alike. All throw InputError.
#pragma once

#include "model/layers/attention.hpp"
#include "model/model_config.hpp"

namespace troupe {

std::optional<int64_t> read_padding_id(const ModelConfig& config, std::optional<int64_t> fallback = {});

kernel::Function read_activation(const ModelConfig& config, const std::string& key,
                                 const std::string& fallback);

// Heads that divide the hidden size, each with a key and a value of its own.
Heads read_plain_heads(const ModelConfig& config, const std::string& key, int64_t hidden_size);

// A classifier's, by id.
std::vector<std::string> read_labels(const ModelConfig& config);
ModelConfig with_labels(const ModelConfig& config, const std::vector<std::string>& labels);

}  // namespace troupe
