// Qwen2 (and 2.5) and Qwen3: Llama with other biases, and for Qwen3 a norm on each query and key head.
#pragma once

#include "model/layers/head.hpp"
#include "model/model_config.hpp"

namespace troupe {

Body make_qwen2(const ModelConfig& config);
Body make_qwen3(const ModelConfig& config);

}  // namespace troupe
