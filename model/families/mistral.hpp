// Mistral: Llama with a sliding window.
#pragma once

#include "model/layers/head.hpp"
#include "model/model_config.hpp"

namespace troupe {

Body make_mistral(const ModelConfig& config);

}  // namespace troupe
