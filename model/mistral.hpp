// Mistral: Llama with a sliding window.
#pragma once

#include "model/model_config.hpp"
#include "model/plan/graph.hpp"

namespace troupe {

Model make_mistral(const ModelConfig& config);

}  // namespace troupe
