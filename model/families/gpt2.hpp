// GPT-2: a pre-norm decoder with learned positions.
#pragma once

#include "model/layers/head.hpp"
#include "model/model_config.hpp"

namespace troupe {

Body make_gpt2(const ModelConfig& config);

}  // namespace troupe
