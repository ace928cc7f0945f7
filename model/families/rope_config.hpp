// Rotary-position settings, in the spellings of transformers 4 and 5.
#pragma once

#include "model/layers/attention.hpp"
#include "model/model_config.hpp"

namespace troupe {

// Plain, linear, llama3 and YaRN. Throws InputError for any other kind.
RopeFrequencies read_rope_frequencies(const ModelConfig& config, int64_t head_size);

// The longest row that the model is made for, if its config says.
std::optional<int64_t> rope_context(const ModelConfig& config);

// Writes the config's settings into `json` in both spellings. Each version ignores the other's silently.
void spell_rope_both_ways(const ModelConfig& config, Json& json);

}  // namespace troupe
