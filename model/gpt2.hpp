// GPT-2: a pre-norm decoder with learned positions.
#pragma once

#include "model/model_config.hpp"
#include "model/plan/graph.hpp"

namespace troupe {

Model make_gpt2(const ModelConfig& config);

}  // namespace troupe
