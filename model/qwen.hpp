// Qwen2 (and 2.5) and Qwen3: Llama with other biases, and for Qwen3 a norm on each query and key head.
#pragma once

#include "model/model_config.hpp"
#include "model/plan/graph.hpp"

namespace troupe {

Model make_qwen2(const ModelConfig& config);
Model make_qwen3(const ModelConfig& config);

}  // namespace troupe
